name: Yank

on:
  workflow_dispatch:
    inputs:
      name:
        description: A library or one target
        required: true
      version:
        description: Its version, or one rebuild such as 1.0.post1
        required: true
      reason:
        description: What installers and the site will show
      undo:
        description: Restore the release instead
        type: boolean

permissions: {}

env:
  KERNELYARD_CACHE: ~/.cache/kernelyard

jobs:
  yank:
    name: Yank from the site
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    environment: github-pages
    concurrency: site
    permissions:
      contents: write # the site's branch
      pages: write # the deployment
      id-token: write # signs it
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install .
      - uses: actions/checkout@v7
        with:
          ref: site
          path: site
          persist-credentials: false
      - run: kernelyard yank --to site "$ACTION" -- "$NAME" "$VERSION"
        env:
          NAME: ${{ inputs.name }}
          VERSION: ${{ inputs.version }}
          ACTION: ${{ inputs.undo && '--undo' || format('--reason={0}', inputs.reason) }}
      - run: kernelyard deploy site
        env:
          GH_TOKEN: ${{ github.token }}
      - id: pages
        uses: actions/upload-pages-artifact@v5
        with:
          name: pages-${{ github.run_attempt }}
          path: site
      - run: kernelyard deploy site --pages "$ARTIFACT"
        env:
          GH_TOKEN: ${{ github.token }}
          ARTIFACT: ${{ steps.pages.outputs.artifact_id }}
      - if: failure()
        uses: actions/upload-artifact@v7
        with:
          name: logs-yank-${{ github.run_attempt }}
          path: ~/.cache/kernelyard/logs
          if-no-files-found: ignore
