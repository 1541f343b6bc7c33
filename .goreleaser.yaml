version: 2
project_name: openstack-talos

builds:
  - &build
    id: openstack-talos
    main: ./cmd/kubectl-openstack_talos
    binary: kubectl-openstack_talos
    # hack/dist.sh replaces this line to build for one machine.
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64, windows_amd64, windows_arm64]
    # A release is static and has no local paths. A snapshot is compiled as
    # "go build" would, since either setting recompiles every dependency.
    env:
      - '{{ if not .IsSnapshot }}CGO_ENABLED=0{{ end }}'
    tags: [kustomize_disable_go_plugin_support]
    flags:
      - -trimpath={{ not .IsSnapshot }}
    ldflags:
      - -s -w -X github.com/openstack-talos/openstack-talos/internal/base/buildinfo.version=v{{ .Version }}
    mod_timestamp: '{{ .CommitTimestamp }}'
  - <<: *build
    id: talosctl-openstack
    main: ./cmd/talosctl-openstack
    binary: talosctl-openstack

# Krew links one program for each plugin, so each has an archive of its own.
archives:
  - &archive
    id: openstack-talos
    ids: [openstack-talos]
    name_template: openstack-talos_{{ .Os }}_{{ .Arch }}
    formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    files: [LICENSE]
  - <<: *archive
    id: talosctl-openstack
    ids: [talosctl-openstack]
    name_template: talosctl-openstack_{{ .Os }}_{{ .Arch }}

checksum:
  name_template: checksums.txt

snapshot:
  version_template: '{{ trimprefix (envOrDefault "VERSION" "v0.0.0-snapshot") "v" }}'

release:
  prerelease: auto
