name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions: {}

concurrency:
  group: ci-${{ github.event.pull_request.number || github.sha }}
  cancel-in-progress: true

jobs:
  checks:
    name: Lint and test
    runs-on: ubuntu-24.04
    # .ci/run installs Debian 12's packages. The tests start containers and make namespaces.
    container:
      image: python:3.11-bookworm
      options: --privileged
      volumes: [/var/lib/containers] # podman cannot keep its layers on Docker's.
    timeout-minutes: 120
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
          # A test runs the first release's tool, from its commit.
          fetch-depth: 0
      # The checkout is the runner's, and the container's user is root.
      - run: git config --system safe.directory "$PWD"
      - run: .ci/run
