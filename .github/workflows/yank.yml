# Called by kernelyard-yank.yml, here and in users' repositories.
name: Yank

on:
  workflow_call:
    inputs:
      name:
        type: string
        required: true
      version:
        type: string
        required: true
      reason:
        type: string
        default: ""
      undo:
        type: boolean
        default: false

permissions: {}

jobs:
  yank:
    name: Yank from the site
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    environment: github-pages
    # By default a job that starts to wait cancels the one that was waiting.
    concurrency:
      group: kernelyard-site
      queue: max
    permissions:
      contents: write # the site's branch
      pages: write # the deployment
      id-token: write # signs it
    steps:
      - uses: $/.github/actions/setup
        with:
          site: true
      - run: kernelyard yank --to site "$ACTION" -- "$NAME" "$VERSION"
        env:
          NAME: ${{ inputs.name }}
          VERSION: ${{ inputs.version }}
          ACTION: ${{ inputs.undo && '--undo' || format('--reason={0}', inputs.reason) }}
      - uses: $/.github/actions/deploy
      - if: failure()
        uses: actions/upload-artifact@v7
        with:
          name: logs-yank-${{ github.run_attempt }}
          path: ~/.cache/kernelyard/logs
          if-no-files-found: ignore
