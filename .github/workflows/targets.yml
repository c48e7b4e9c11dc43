# Builds each target on a hosted runner, then tests it on the kind of machine that it is for.
# No job here has a secret, or may write to the repository.
name: Targets

on:
  workflow_call:
    inputs:
      since:
        description: Only the targets that have changed since this commit
        type: string
        default: ""

permissions:
  contents: read

env:
  KERNELYARD_CACHE: ~/.cache/kernelyard

jobs:
  plan:
    name: Plan
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    outputs:
      build: ${{ steps.matrix.outputs.build }}
      hosted: ${{ steps.matrix.outputs.hosted }}
      hardware: ${{ steps.matrix.outputs.hardware }}
      kit: ${{ steps.matrix.outputs.kit }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install .
      - run: kernelyard render --check
      - id: matrix
        run: kernelyard matrix --github ${SINCE:+--since "$SINCE"} ${FORK:+--fork}
        env:
          SINCE: ${{ inputs.since }}
          FORK: ${{ github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name != github.repository && 'yes' || '' }}

  build:
    name: Build ${{ matrix.cell }}
    needs: plan
    if: needs.plan.outputs.build != '[]'
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.build) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 360
    env:
      CELL: ${{ matrix.cell }}
      TARGET: ${{ matrix.target }}
      PLATFORM: ${{ matrix.platform }}
      BUILDER: ${{ matrix.builder }}
      FORMAT: ${{ matrix.format }}
      PACKAGES: ${{ matrix.packages }}
      KIT: ${{ matrix.kit }}
      CCACHE_MAXSIZE: 500M
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install .
      - if: matrix.packages != ''
        run: sudo apt-get update && xargs sudo apt-get install --yes <<<"$PACKAGES"
      - uses: actions/cache@v5
        with:
          path: ~/.cache/kernelyard/ccache
          key: compile-${{ matrix.cell }}-${{ github.sha }}
          restore-keys: compile-${{ matrix.cell }}-
      - run: >-
          kernelyard build "$TARGET" --platform "$PLATFORM" --builder "$BUILDER"
          ${FORMAT:+--format "$FORMAT"} --dist "built/$CELL"
      - run: kernelyard audit "built/$CELL"
      - if: matrix.kit != ''
        run: xargs kernelyard smoke "$TARGET" --platform "$PLATFORM" --dist "built/$CELL" <<<"$KIT"
      # A kit holds only wheels, so the conda package is loaded here.
      - if: matrix.kit != '' && matrix.format != 'wheel'
        run: kernelyard smoke "$TARGET" --platform "$PLATFORM" --dist "built/$CELL" --format conda
      - if: matrix.kit != ''
        uses: actions/upload-artifact@v7
        with:
          name: kit-${{ matrix.cell }}
          path: kit
          if-no-files-found: error
      - uses: actions/upload-artifact@v7
        with:
          name: packages-${{ matrix.cell }}
          path: built
          if-no-files-found: error

  hosted:
    name: Test ${{ matrix.cell }}
    needs: [plan, build]
    if: needs.plan.outputs.hosted != '[]'
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.hosted) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps: &smoke
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install .
      - uses: actions/download-artifact@v8
        with:
          name: packages-${{ matrix.cell }}
          path: built
      - run: kernelyard smoke "$TARGET" --platform "$PLATFORM" --dist "built/$CELL" --require-device
        env:
          CELL: ${{ matrix.cell }}
          TARGET: ${{ matrix.target }}
          PLATFORM: ${{ matrix.platform }}
      # Only receipts leave a test machine. What is published is what the build job uploaded.
      - uses: actions/upload-artifact@v7
        with:
          name: receipts-${{ matrix.cell }}
          path: built/*/receipts
          if-no-files-found: error

  hardware:
    name: Test ${{ matrix.cell }}
    needs: [plan, build]
    if: >-
      needs.plan.outputs.hardware != '[]' && (github.event_name != 'pull_request'
      || github.event.pull_request.head.repo.full_name == github.repository)
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.hardware) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps: *smoke

  # For a runner that reaches GitHub and nothing else. It needs only its own Python and the driver.
  kit:
    name: Test ${{ matrix.cell }}
    needs: [plan, build]
    if: >-
      needs.plan.outputs.kit != '[]' && (github.event_name != 'pull_request'
      || github.event.pull_request.head.repo.full_name == github.repository)
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.kit) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      # No checkout cleans this folder, and a self-hosted runner keeps it from the last job.
      - run: rm -rf kit built
      - uses: actions/download-artifact@v8
        with:
          name: kit-${{ matrix.cell }}
          path: kit
      - run: python3 kit/run.py --require-device --receipts "built/$CELL/receipts"
        env:
          CELL: ${{ matrix.cell }}
      - uses: actions/upload-artifact@v7
        with:
          name: receipts-${{ matrix.cell }}
          path: built/*/receipts
          if-no-files-found: error
