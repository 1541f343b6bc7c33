version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gochecknoinits
    - misspell
    - nolintlint
    - revive
    - unconvert
  settings:
    # Imports point down the layers of docs/architecture.md. Each group lists what it may not import.
    depguard:
      rules:
        shipped:
          files: ["**/cmd/*/*.go", "**/internal/**", "**/pkg/**", "!**/hack/**", "!$test"]
          deny:
            - pkg: github.com/openstack-talos/openstack-talos/hack
            - pkg: github.com/openstack-talos/openstack-talos/test
        plugins:
          files: ["**/internal/**", "**/pkg/**", "**/manifests/**", "!**/internal/controller/**", "!$test"]
          deny:
            - pkg: github.com/openstack-talos/openstack-talos/internal/controller
            - pkg: sigs.k8s.io/karpenter
        controller:
          files: ["**/internal/controller/**", "!$test"]
          deny:
            - pkg: github.com/openstack-talos/openstack-talos/internal/cli
        ops:
          files: ["**/internal/ops/**", "!$test"]
          deny:
            - pkg: github.com/openstack-talos/openstack-talos/internal/cli
        diagnose:
          files: ["**/internal/diagnose/**", "!$test"]
          deny:
            - pkg: github.com/openstack-talos/openstack-talos/internal/cli
            - pkg: github.com/openstack-talos/openstack-talos/internal/ops
            - pkg: github.com/openstack-talos/openstack-talos/internal/export
        export:
          files: ["**/internal/export/**", "!$test"]
          deny:
            - pkg: github.com/openstack-talos/openstack-talos/internal/cli
            - pkg: github.com/openstack-talos/openstack-talos/internal/ops
            - pkg: github.com/openstack-talos/openstack-talos/internal/diagnose
        reconcile:
          files: ["**/internal/reconcile/**", "!$test"]
          deny:
            - pkg: github.com/openstack-talos/openstack-talos/internal/cli
            - pkg: github.com/openstack-talos/openstack-talos/internal/ops
            - pkg: github.com/openstack-talos/openstack-talos/internal/diagnose
            - pkg: github.com/openstack-talos/openstack-talos/internal/export
        cluster:
          files: ["**/internal/cluster/**", "!$test"]
          deny:
            - pkg: github.com/openstack-talos/openstack-talos/internal/cli
            - pkg: github.com/openstack-talos/openstack-talos/internal/ops
            - pkg: github.com/openstack-talos/openstack-talos/internal/diagnose
            - pkg: github.com/openstack-talos/openstack-talos/internal/export
            - pkg: github.com/openstack-talos/openstack-talos/internal/reconcile
        openstack:
          files: ["**/internal/openstack/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/openstack-talos/openstack-talos/internal
            - pkg: github.com/openstack-talos/openstack-talos/pkg/cluster
          allow:
            - github.com/openstack-talos/openstack-talos/internal/openstack
            - github.com/openstack-talos/openstack-talos/internal/catalog
            - github.com/openstack-talos/openstack-talos/internal/base
        talos:
          files: ["**/internal/talos/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/openstack-talos/openstack-talos/internal
            - pkg: github.com/openstack-talos/openstack-talos/pkg/cluster
          allow:
            - github.com/openstack-talos/openstack-talos/internal/talos
            - github.com/openstack-talos/openstack-talos/internal/catalog
            - github.com/openstack-talos/openstack-talos/internal/base
        kube:
          files: ["**/internal/kube/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/openstack-talos/openstack-talos/internal
            - pkg: github.com/openstack-talos/openstack-talos/pkg/cluster
          allow:
            - github.com/openstack-talos/openstack-talos/internal/kube
            - github.com/openstack-talos/openstack-talos/internal/catalog
            - github.com/openstack-talos/openstack-talos/internal/base
        store:
          files: ["**/internal/store/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/openstack-talos/openstack-talos/internal
            - pkg: github.com/openstack-talos/openstack-talos/pkg/cluster
          allow:
            - github.com/openstack-talos/openstack-talos/internal/store
            - github.com/openstack-talos/openstack-talos/internal/catalog
            - github.com/openstack-talos/openstack-talos/internal/base
        catalog:
          files: ["**/internal/catalog/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/openstack-talos/openstack-talos/internal
            - pkg: github.com/openstack-talos/openstack-talos/pkg/cluster
          allow:
            - github.com/openstack-talos/openstack-talos/internal/catalog
            - github.com/openstack-talos/openstack-talos/internal/base
        base:
          files: ["**/internal/base/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/openstack-talos/openstack-talos/internal
            - pkg: github.com/openstack-talos/openstack-talos/pkg/cluster
          allow:
            - github.com/openstack-talos/openstack-talos/internal/base
        data:
          files: ["**/pkg/api/**", "**/pkg/spec/**", "**/pkg/patch/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/openstack-talos/openstack-talos/internal
            - pkg: github.com/openstack-talos/openstack-talos/pkg/cluster
          allow:
            - github.com/openstack-talos/openstack-talos/internal/catalog
            - github.com/openstack-talos/openstack-talos/internal/base
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    revive:
      rules:
        - name: exported
          arguments: [disableStutteringCheck]
        - name: package-comments
  exclusions:
    rules:
      - linters: [errcheck]
        text: 'Error return value of `.*\.Close` is not checked'
      - linters: [bodyclose]
        path: _test\.go
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
