name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    # The real OpenStack is installed from Debian 12's packages.
    container:
      image: buildpack-deps:bookworm
      # For the tests' namespaces, tap devices and KVM, and to reap the lab's processes.
      options: --init --privileged
    timeout-minutes: 90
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
      - run: bash .ci/run

  compile:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        os: [darwin, windows]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: go build ./cmd/...
        env:
          GOOS: ${{ matrix.os }}
