# Called by kernelyard-release.yml, here and in users' repositories.
name: Release

on:
  workflow_call:
    inputs:
      folder:
        description: The folder of the caller's repository that holds recipes/
        type: string
        default: .

permissions: {}

jobs:
  targets:
    name: Targets
    uses: $/.github/workflows/targets.yml
    permissions:
      contents: read
    with:
      folder: ${{ inputs.folder }}
      release: true

  site:
    name: Publish the site
    needs: targets
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    environment: github-pages
    # By default a job that starts to wait cancels the one that was waiting.
    concurrency:
      group: kernelyard-site
      queue: max
    permissions:
      contents: write # the site's branch, and release assets
      pages: write # the deployment
      id-token: write # signs the attestations and the deployment
      attestations: write # stores them
    steps:
      - uses: $/.github/actions/setup
        with:
          folder: ${{ inputs.folder }}
          site: true
          locks: true
      - uses: actions/download-artifact@v8
        with:
          pattern: "{packages,receipts}-*"
          merge-multiple: true
          path: built
      # What it has added is deployed even if it holds something back. The last step then fails.
      - id: publish
        if: hashFiles('built/*/*.whl') != ''
        continue-on-error: true
        run: |
          kernelyard collect built
          kernelyard publish --to site --assets-url "$ASSETS" --checksums added.sha256 \
            --keep-going --github
        env:
          ASSETS: ${{ github.server_url }}/${{ github.repository }}/releases/download
      - if: hashFiles('added.sha256') != ''
        uses: actions/attest-build-provenance@v4
        with:
          subject-checksums: added.sha256
      - uses: $/.github/actions/deploy
      - name: Say what is not released
        if: ${{ !cancelled() }}
        run: kernelyard matrix --site site --check --github && test "$PUBLISHED" != failure
        env:
          PUBLISHED: ${{ steps.publish.outcome }}
      - if: failure()
        uses: actions/upload-artifact@v7
        with:
          name: logs-site-${{ github.run_attempt }}
          path: ~/.cache/kernelyard/logs
          if-no-files-found: ignore
