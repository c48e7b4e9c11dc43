# A tag releases every package that the site lacks. One that fails holds back only itself.
name: Release packages

on:
  push:
    tags: ["v*"]

permissions: {}

concurrency:
  group: kernelyard-release
  queue: max

jobs:
  release:
    name: Release
    uses: $/.github/workflows/release.yml
    permissions:
      contents: write # the site's branch, and release assets
      pages: write # the deployment
      id-token: write # signs the attestations and the deployment
      attestations: write # stores them
    with:
      folder: "."

  # It stands here, since PyPI trusts no job of a reusable workflow as a publisher.
  index:
    name: Publish to the package index
    needs: release
    if: ${{ !cancelled() && vars.INDEX_UPLOAD_URL != '' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    environment: index
    permissions:
      contents: read
      id-token: write # trusted publishing: twine trades it for a short-lived token
      attestations: write # for the wheels that it uploads
    steps:
      - uses: $/.github/actions/index
        with:
          folder: "."
          url: ${{ vars.INDEX_UPLOAD_URL }}
          size-limit: ${{ vars.INDEX_SIZE_LIMIT }}
          username: ${{ secrets.INDEX_USERNAME }}
          password: ${{ secrets.INDEX_PASSWORD }}
