# Builds each target on a hosted runner and tests it there, and also on its hardware if we have it.
# No job here has a secret, or may write to the repository.
name: Targets

on:
  workflow_call:
    inputs:
      since:
        description: Only the targets that have changed since this commit
        type: string
        default: ""
      release:
        description: Leave out what the site has already
        type: boolean
        default: false

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  KERNELYARD_CACHE: ~/.cache/kernelyard
  SITE: ${{ inputs.release && 'site' || '' }}

jobs:
  plan:
    name: Plan
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    outputs:
      build: ${{ steps.matrix.outputs.build }}
      hosted: ${{ steps.matrix.outputs.hosted }}
      hardware: ${{ steps.matrix.outputs.hardware }}
      kit: ${{ steps.matrix.outputs.kit }}
    env:
      SINCE: ${{ inputs.since }}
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
      # A fork may have no such branch, and only a release cannot do without it.
      - continue-on-error: ${{ !inputs.release }}
        uses: actions/checkout@v7
        with:
          ref: site
          path: site
          persist-credentials: false
      - run: echo /site/ >>.git/info/exclude
      - name: Say what needs a new number
        if: ${{ !inputs.release && hashFiles('site/catalogue.json') != '' }}
        run: kernelyard matrix --site site ${SINCE:+--since "$SINCE"}
      - id: matrix
        run: >-
          kernelyard matrix --github --lock ${SINCE:+--since "$SINCE"} ${SITE:+--site "$SITE"}
          ${FORK:+--fork}
        env:
          FORK: ${{ github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name != github.repository && 'yes' || '' }}
      # Every later job builds, tests and publishes with these, so that nothing is solved twice.
      - run: git ls-files --cached --others -z 'recipes/*.lock' | tar -cf locks.tar --null -T -
      - uses: actions/upload-artifact@v7
        with:
          name: locks
          path: locks.tar
          overwrite: true
      - if: failure()
        uses: actions/upload-artifact@v7
        with:
          name: logs-plan-${{ github.run_attempt }}
          path: ~/.cache/kernelyard/logs
          if-no-files-found: ignore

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
      KIT: ${{ matrix.kit }}
      CCACHE_MAXSIZE: 500M
    steps:
      - &free-disk
        name: Free the disk for a vendor's image
        if: matrix.image != '' && runner.environment == 'github-hosted'
        run: |
          sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /usr/share/swift \
            /usr/lib/jvm /opt/hostedtoolcache/CodeQL
          docker image prune --all --force
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install .
      - &packages
        if: matrix.packages != ''
        run: sudo apt-get update && xargs sudo apt-get install --yes <<<"$PACKAGES"
        env:
          PACKAGES: ${{ matrix.packages }}
      - &locks
        uses: actions/download-artifact@v8
        with:
          name: locks
      - run: tar -xf locks.tar
      - if: inputs.release
        uses: actions/checkout@v7
        with:
          ref: site
          path: site
          persist-credentials: false
      - uses: actions/cache@v5
        with:
          path: ~/.cache/kernelyard/ccache
          key: compile-${{ matrix.cell }}-${{ github.sha }}
          restore-keys: compile-${{ matrix.cell }}-
      - run: >-
          kernelyard build "$TARGET" --platform "$PLATFORM" --builder "$BUILDER"
          ${SITE:+--site "$SITE"} --dist "built/$CELL"
      - if: matrix.kit != ''
        run: xargs kernelyard smoke "$TARGET" --platform "$PLATFORM" --dist "built/$CELL" <<<"$KIT"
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
      - &logs
        if: failure()
        uses: actions/upload-artifact@v7
        with:
          name: logs-${{ github.job }}-${{ matrix.cell }}-${{ github.run_attempt }}
          path: ~/.cache/kernelyard/logs
          if-no-files-found: ignore

  # A cell whose build has failed fails here too, at the download. The others go on.
  hosted:
    name: Test ${{ matrix.cell }}
    needs: [plan, build]
    if: ${{ !cancelled() && needs.plan.result == 'success' && needs.plan.outputs.hosted != '[]' }}
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.hosted) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      WHERE: ${{ matrix.image != '' && '--in-image' || '' }}
    steps: &smoke
      - *free-disk
      # A receipt holds the digest of the tests, which other line endings would change.
      - if: runner.os == 'Windows'
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install .
      - *packages
      - *locks
      - run: tar -xf locks.tar
      - uses: actions/download-artifact@v8
        with:
          name: packages-${{ matrix.cell }}
          path: built
      - run: kernelyard smoke "$TARGET" --platform "$PLATFORM" --dist "built/$CELL" ${WHERE:+"$WHERE"}
        env:
          CELL: ${{ matrix.cell }}
          TARGET: ${{ matrix.target }}
          PLATFORM: ${{ matrix.platform }}
      # Only receipts leave a test machine. Those of a failure go too, so that the gate sees it.
      - &receipts
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: receipts-${{ github.job }}-${{ matrix.cell }}
          path: built/*/receipts
          if-no-files-found: ignore
          overwrite: true
      - *logs

  hardware:
    name: Test ${{ matrix.cell }} on its hardware
    needs: [plan, build]
    if: >-
      !cancelled() && needs.plan.result == 'success' && needs.plan.outputs.hardware != '[]'
      && (github.event_name != 'pull_request'
      || github.event.pull_request.head.repo.full_name == github.repository)
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.hardware) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      WHERE: --require-device
    steps: *smoke

  # For a runner that reaches GitHub and nothing else. It needs only its own Python and the driver.
  kit:
    name: Test ${{ matrix.cell }} on its hardware
    needs: [plan, build]
    if: >-
      !cancelled() && needs.plan.result == 'success' && needs.plan.outputs.kit != '[]'
      && (github.event_name != 'pull_request'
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
      # It writes pytest's logs beside the receipts.
      - run: python3 kit/run.py --require-device --receipts "built/$CELL/receipts"
        env:
          CELL: ${{ matrix.cell }}
      - *receipts
