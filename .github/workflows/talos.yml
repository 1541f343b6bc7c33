name: Real Talos

on:
  schedule:
    - cron: '23 3 * * 1'
  workflow_dispatch:

permissions:
  contents: read

jobs:
  talos:
    runs-on: ubuntu-latest
    container:
      image: buildpack-deps:bookworm
      # For the lab's namespaces, tap devices and KVM, and to reap its processes.
      options: --init --privileged
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        include:
          - {target: test-talos-day2}
          # Sidero's own image, in place of the one that the lab builds.
          - {target: demo-talos, release: v1.13.9}
    steps:
      - uses: actions/checkout@v5
        with:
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
      - if: matrix.release
        run: |
          curl --fail --location --output talos.raw.xz "https://factory.talos.dev/image/$SCHEMATIC/$RELEASE/openstack-amd64.raw.xz"
          xz --decompress talos.raw.xz
          echo "LABFLAGS=--talos-image talos.raw" >>"$GITHUB_ENV"
        env:
          RELEASE: ${{ matrix.release }}
          SCHEMATIC: 376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba # no extensions
      - run: make ${{ matrix.target }}
