name: Release

on:
  push:
    tags: ['v*']

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  release:
    needs: ci
    runs-on: ubuntu-latest
    permissions:
      contents: write
      packages: write
    env:
      # goreleaser also logs in to ghcr.io with it, for the controller's image.
      GITHUB_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: |
          hack/tools.sh release krew
          echo "$PWD/.tools/bin" >>"$GITHUB_PATH"
      - run: goreleaser release --clean --timeout 90m
      - name: Attach the krew manifests
        run: |
          go run ./hack/krewindex -version "$GITHUB_REF_NAME" \
            -url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
          for manifest in dist/krew-index/plugins/*.yaml; do
            validate-krew-manifest -manifest "$manifest"
          done
          gh release upload "$GITHUB_REF_NAME" dist/krew-index/plugins/*.yaml
