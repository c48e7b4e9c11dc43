# A tag releases every target that the site lacks. One that fails holds back only itself.
name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

concurrency: release

env:
  KERNELYARD_CACHE: ~/.cache/kernelyard

jobs:
  targets:
    name: Targets
    uses: ./.github/workflows/targets.yml
    permissions:
      contents: read
    with:
      release: true

  site:
    name: Publish the site
    needs: targets
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    environment: github-pages
    concurrency: site
    permissions:
      contents: write # the site's branch, and release assets
      pages: write # the deployment
      id-token: write # signs the attestations and the deployment
      attestations: write # stores them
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
      - uses: actions/download-artifact@v8
        with:
          name: locks
      - run: tar -xf locks.tar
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

  # It takes the wheels from the site, so that it also makes up for a run in which it failed.
  index:
    name: Publish to the package index
    needs: site
    if: ${{ !cancelled() && vars.INDEX_UPLOAD_URL != '' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    environment: index
    permissions:
      contents: read
      id-token: write # trusted publishing: twine trades it for a short-lived token
      attestations: write # a front may have other extras here than on the site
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
      - run: kernelyard collect --site site
      - run: >-
          kernelyard publish --repository-url "$UPLOAD_URL" ${LIMIT:+--size-limit "$LIMIT"}
          --checksums added.sha256 --keep-going --github
        env:
          UPLOAD_URL: ${{ vars.INDEX_UPLOAD_URL }}
          LIMIT: ${{ vars.INDEX_SIZE_LIMIT }}
      - if: ${{ !cancelled() && hashFiles('added.sha256') != '' }}
        uses: actions/attest-build-provenance@v4
        with:
          subject-checksums: added.sha256
      - if: failure()
        uses: actions/upload-artifact@v7
        with:
          name: logs-index-${{ github.run_attempt }}
          path: ~/.cache/kernelyard/logs
          if-no-files-found: ignore
