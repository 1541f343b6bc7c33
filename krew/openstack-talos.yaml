# hack/krewindex fills in the version, the addresses and the checksums.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: openstack-talos
spec:
  version: v0.0.0
  homepage: https://github.com/openstack-talos/openstack-talos
  shortDescription: Run Talos Kubernetes on OpenStack
  description: |
    Takes an OpenStack project from a clouds.yaml to a Talos Kubernetes cluster
    with one command. Installs the OpenStack cloud controller manager, and
    checks that nodes, Octavia load balancers and Cinder volumes work, also on
    Talos clusters that were built some other way.
  caveats: |
    It needs an OpenStack login: a clouds.yaml, or the OS_* variables.

    Krew does not set up tab completion. For that, run:
      cd "${KREW_ROOT:-$HOME/.krew}/bin"
      ln -s kubectl-openstack_talos kubectl_complete-openstack_talos
  platforms:
    - selector: {matchLabels: {os: linux, arch: amd64}}
      uri: https://github.com/openstack-talos/openstack-talos/releases/download/v0.0.0/openstack-talos_linux_amd64.tar.gz
      sha256: "0000000000000000000000000000000000000000000000000000000000000000"
      bin: kubectl-openstack_talos
    - selector: {matchLabels: {os: linux, arch: arm64}}
      uri: https://github.com/openstack-talos/openstack-talos/releases/download/v0.0.0/openstack-talos_linux_arm64.tar.gz
      sha256: "0000000000000000000000000000000000000000000000000000000000000000"
      bin: kubectl-openstack_talos
    - selector: {matchLabels: {os: darwin, arch: amd64}}
      uri: https://github.com/openstack-talos/openstack-talos/releases/download/v0.0.0/openstack-talos_darwin_amd64.tar.gz
      sha256: "0000000000000000000000000000000000000000000000000000000000000000"
      bin: kubectl-openstack_talos
    - selector: {matchLabels: {os: darwin, arch: arm64}}
      uri: https://github.com/openstack-talos/openstack-talos/releases/download/v0.0.0/openstack-talos_darwin_arm64.tar.gz
      sha256: "0000000000000000000000000000000000000000000000000000000000000000"
      bin: kubectl-openstack_talos
    - selector: {matchLabels: {os: windows, arch: amd64}}
      uri: https://github.com/openstack-talos/openstack-talos/releases/download/v0.0.0/openstack-talos_windows_amd64.zip
      sha256: "0000000000000000000000000000000000000000000000000000000000000000"
      bin: kubectl-openstack_talos.exe
    - selector: {matchLabels: {os: windows, arch: arm64}}
      uri: https://github.com/openstack-talos/openstack-talos/releases/download/v0.0.0/openstack-talos_windows_arm64.zip
      sha256: "0000000000000000000000000000000000000000000000000000000000000000"
      bin: kubectl-openstack_talos.exe
