# A tag releases every target. Files that are already published are left as they are.
name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

concurrency: release

jobs:
  targets:
    name: Targets
    uses: ./.github/workflows/targets.yml
    permissions:
      contents: read

  site:
    name: Publish the site
    needs: targets
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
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
          pattern: "{packages,receipts}-*"
          merge-multiple: true
          path: built
      - run: kernelyard collect built
      - run: kernelyard publish --to site --assets-url "$ASSETS" --checksums added.sha256
        env:
          ASSETS: ${{ github.server_url }}/${{ github.repository }}/releases/download
      - if: hashFiles('added.sha256') != ''
        uses: actions/attest-build-provenance@v4
        with:
          subject-checksums: added.sha256
      - run: kernelyard deploy site
        env:
          GH_TOKEN: ${{ github.token }}
      - uses: actions/upload-pages-artifact@v5
        with:
          name: pages-${{ github.run_attempt }}
          path: site
      - id: pages
        uses: actions/deploy-pages@v5
        with:
          artifact_name: pages-${{ github.run_attempt }}

  index:
    name: Publish to the package index
    needs: site
    if: vars.INDEX_UPLOAD_URL != ''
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
      - uses: actions/download-artifact@v8
        with:
          pattern: "{packages,receipts}-*"
          merge-multiple: true
          path: built
      - run: kernelyard collect built
      - run: >-
          kernelyard publish --repository-url "$UPLOAD_URL" ${LIMIT:+--size-limit "$LIMIT"}
          --checksums added.sha256
        env:
          UPLOAD_URL: ${{ vars.INDEX_UPLOAD_URL }}
          LIMIT: ${{ vars.INDEX_SIZE_LIMIT }}
      - if: hashFiles('added.sha256') != ''
        uses: actions/attest-build-provenance@v4
        with:
          subject-checksums: added.sha256
