version: 2
project_name: openstack-talos

env:
  - CONTROLLER_REPOSITORY=ghcr.io/{{ tolower (envOrDefault "GITHUB_REPOSITORY_OWNER" "openstack-talos") }}/openstack-talos-controller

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
      # A snapshot publishes no image, so its plugins name none.
      - -X github.com/openstack-talos/openstack-talos/internal/base/buildinfo.controllerImage={{ if not .IsSnapshot }}{{ .Env.CONTROLLER_REPOSITORY }}:v{{ .Version }}{{ end }}
    mod_timestamp: '{{ .CommitTimestamp }}'
  - <<: *build
    id: talosctl-openstack
    main: ./cmd/talosctl-openstack
    binary: talosctl-openstack
  # ko compiles this one itself, from these settings.
  - <<: *build
    id: controller
    main: ./cmd/openstack-talos-controller
    binary: openstack-talos-controller
    skip: true

kos:
  - id: controller
    # A snapshot would be loaded into a Docker daemon.
    disable: '{{ .IsSnapshot }}'
    repositories: ['{{ .Env.CONTROLLER_REPOSITORY }}']
    bare: true
    tags: ['v{{ .Version }}']
    platforms: [linux/amd64, linux/arm64]
    user: '65532:65532'
    creation_time: '{{ .CommitTimestamp }}'
    labels:
      org.opencontainers.image.source: '{{ envOrDefault "GITHUB_SERVER_URL" "https://github.com" }}/{{ envOrDefault "GITHUB_REPOSITORY" "openstack-talos/openstack-talos" }}'
      org.opencontainers.image.version: v{{ .Version }}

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
