name: All tests

on:
  schedule:
    - cron: '41 2 * * *'
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test-all:
    runs-on: ubuntu-latest
    # The real OpenStack is installed from Debian 12's packages.
    container:
      image: buildpack-deps:bookworm
      # For the tests' namespaces, tap devices and KVM, and to reap the lab's processes.
      options: --init --privileged
    timeout-minutes: 330
    steps:
      - uses: actions/checkout@v5
        with:
          # The upgrade test builds earlier releases from the history.
          fetch-depth: 0
          persist-credentials: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
          cache-dependency-path: '**/go.sum'
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/install
      - run: make test-all TESTFLAGS=-count=1

  govulncheck:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: go run golang.org/x/vuln/cmd/govulncheck@v1.11.0 ./cmd/... ./pkg/...
