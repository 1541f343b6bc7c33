# Variables of the repository: OS_AUTH_URL, and RELEASE_URL, such as
#   https://github.com/openstack-talos/openstack-talos/releases/download/v0.1.0
# Secrets of the repository: READER_ID and READER_SECRET, an application credential that only reads.
#   Optionally READER_KUBECONFIG and READER_TALOSCONFIG, with a context for each cluster.
# Secrets of the environments staging and prod: MEMBER_ID, MEMBER_SECRET and SOPS_AGE_KEY.
#   Limit both to the branch main. With required reviewers, a plan waits for their approval.
name: Clusters

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: '23 3 * * *'

permissions:
  contents: read

# A merge is planned only once the one before it has been applied.
concurrency: clusters-${{ github.event_name }}-${{ github.ref }}

env:
  RELEASE_URL: ${{ vars.RELEASE_URL }}
  OS_AUTH_URL: ${{ vars.OS_AUTH_URL }}
  OS_AUTH_TYPE: v3applicationcredential

defaults:
  run:
    shell: bash

jobs:
  plan:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
    strategy:
      fail-fast: false
      matrix:
        cluster: [staging, prod]
    env:
      CLUSTER: ${{ matrix.cluster }}
      KUBECONFIG: reader.kubeconfig
      TALOSCONFIG: reader.talosconfig
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: curl -fsSL "$RELEASE_URL/openstack-talos_linux_amd64.tar.gz" | tar -xz kubectl-openstack_talos
      - run: |
          printf '%s' "$READER_KUBECONFIG" > "$KUBECONFIG"
          printf '%s' "$READER_TALOSCONFIG" > "$TALOSCONFIG"
          ./kubectl-openstack_talos plan -f "clusters/$CLUSTER/cluster.yaml" --out plan.json -o markdown | tee plan.md >> "$GITHUB_STEP_SUMMARY"
        env:
          OS_APPLICATION_CREDENTIAL_ID: ${{ secrets.READER_ID }}
          OS_APPLICATION_CREDENTIAL_SECRET: ${{ secrets.READER_SECRET }}
          READER_KUBECONFIG: ${{ secrets.READER_KUBECONFIG }}
          READER_TALOSCONFIG: ${{ secrets.READER_TALOSCONFIG }}
      # After a failed plan, the comment says what stops the change.
      - if: github.event_name == 'pull_request' && !cancelled()
        run: if [ -s plan.md ]; then gh pr comment "$NUMBER" --body-file plan.md; fi
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
      - uses: actions/upload-artifact@v4
        with:
          name: plan-${{ matrix.cluster }}
          path: plan.json

  apply:
    if: github.event_name == 'push'
    needs: plan
    runs-on: ubuntu-latest
    environment: ${{ matrix.cluster }}
    strategy:
      # One at a time, and a failure stops the rest.
      max-parallel: 1
      matrix:
        cluster: [staging, prod]
    env:
      CLUSTER: ${{ matrix.cluster }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v5
        with:
          name: plan-${{ matrix.cluster }}
      - run: curl -fsSL "$RELEASE_URL/openstack-talos_linux_amd64.tar.gz" | tar -xz kubectl-openstack_talos
      # --allow-unchecked admits changes that the reader could not see, unless they disrupt the cluster.
      - run: ./kubectl-openstack_talos up -f "clusters/$CLUSTER/cluster.yaml" --plan plan.json --allow-unchecked --no-merge
        env:
          OS_APPLICATION_CREDENTIAL_ID: ${{ secrets.MEMBER_ID }}
          OS_APPLICATION_CREDENTIAL_SECRET: ${{ secrets.MEMBER_SECRET }}
          SOPS_AGE_KEY: ${{ secrets.SOPS_AGE_KEY }}

  drift:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        cluster: [staging, prod]
    env:
      CLUSTER: ${{ matrix.cluster }}
      KUBECONFIG: reader.kubeconfig
      TALOSCONFIG: reader.talosconfig
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: curl -fsSL "$RELEASE_URL/openstack-talos_linux_amd64.tar.gz" | tar -xz kubectl-openstack_talos
      - run: |
          printf '%s' "$READER_KUBECONFIG" > "$KUBECONFIG"
          printf '%s' "$READER_TALOSCONFIG" > "$TALOSCONFIG"
          ./kubectl-openstack_talos plan -f "clusters/$CLUSTER/cluster.yaml" --exit-code --allow-unchecked
          ./kubectl-openstack_talos status -f "clusters/$CLUSTER/cluster.yaml"
        env:
          OS_APPLICATION_CREDENTIAL_ID: ${{ secrets.READER_ID }}
          OS_APPLICATION_CREDENTIAL_SECRET: ${{ secrets.READER_SECRET }}
          READER_KUBECONFIG: ${{ secrets.READER_KUBECONFIG }}
          READER_TALOSCONFIG: ${{ secrets.READER_TALOSCONFIG }}
