#!/usr/bin/env bash
# Puts the pinned programs of a group into .tools/bin.
#
#   hack/tools.sh [lab] [s3] [node] [krew] [release] [lint] [bench]
#
# They come from conda-forge where micromamba is installed, and are built from
# source otherwise, or when TOOLS_FROM=go.
set -euo pipefail

cd "$(dirname "$0")/.."
tools=$PWD/.tools
bin=$tools/bin
from=${TOOLS_FROM:-$(command -v micromamba >/dev/null && echo conda || echo go)}

kubernetes_version=1.34.3
goreleaser=2.11.2
golangci_lint=2.12.2
actionlint=1.7.12
helm=4.2.0
seaweedfs=4.18
opentofu=1.11.5
openstack_provider=3.4.0

# from_conda GROUP "PROGRAM..." PACKAGE...
from_conda() {
	local prefix=$tools/conda-$1 programs=$2 program
	shift 2
	if [[ $(cat "$prefix/.packages" 2>/dev/null) != "$prefix $*" ]]; then
		rm -rf "$prefix"
		micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
		echo "$prefix $*" >"$prefix/.packages"
	fi
	for program in $programs; do
		ln -sf "../${prefix##*/}/bin/$program" "$bin/$program"
	done
}

# from_module PROGRAM PACKAGE [LINKER-FLAGS]
from_module() {
	echo "building $1" >&2
	go -C hack/tools build -buildvcs=false -ldflags "-s -w ${3:-}" -o "$bin/.$1" "$2"
	mv -f "$bin/.$1" "$bin/$1"
}

# from_go PROGRAM PACKAGE@VERSION [LINKER-FLAGS]
from_go() {
	echo "building $1" >&2
	GOBIN=$tools/new go install -ldflags "-s -w ${3:-}" "$2"
	mv -f "$tools/new/$1" "$bin/$1"
}

install_lab() {
	local program
	for program in openstack-cloud-controller-manager cinder-csi-plugin; do
		from_module "$program" "k8s.io/cloud-provider-openstack/cmd/$program" \
			"-X k8s.io/cloud-provider-openstack/pkg/version.Version=$(go -C hack/tools list -m -f '{{.Version}}' k8s.io/cloud-provider-openstack)"
	done
	local kubernetes="kube-apiserver kube-controller-manager kube-scheduler kubectl"
	if [[ $from == conda ]]; then
		from_conda lab "$kubernetes etcd talosctl helm" \
			"kubernetes-server=$kubernetes_version" "kubernetes-client=$kubernetes_version" etcd=3.4.16 talosctl=1.12.6 "kubernetes-helm=$helm"
		install_s3
		return
	fi
	# Without these, Kubernetes reports version 0.0.0.
	local version major minor package flags=
	version=$(go -C hack/tools list -m -f '{{.Version}}' k8s.io/kubernetes)
	IFS=. read -r major minor _ <<<"${version#v}"
	for package in k8s.io/component-base/version k8s.io/client-go/pkg/version; do
		flags+=" -X $package.gitVersion=$version -X $package.gitMajor=$major -X $package.gitMinor=$minor"
	done
	for program in $kubernetes; do
		from_module "$program" "k8s.io/kubernetes/cmd/$program" "$flags"
	done
	from_module etcd go.etcd.io/etcd/server/v3
	from_go helm "helm.sh/helm/v4/cmd/helm@v$helm" "-X helm.sh/helm/v4/internal/version.version=v$helm"
}

# The lab's S3 server. The group lab includes it where it can.
install_s3() {
	if [[ $from != conda ]]; then
		echo "error: the lab takes SeaweedFS from conda-forge. Install micromamba." >&2
		exit 1
	fi
	from_conda s3 weed "seaweedfs=$seaweedfs"
}

# What only real Talos nodes run.
install_node() {
	if [[ $from != conda ]]; then
		echo "error: real Talos nodes take their kubelet from conda-forge. Install micromamba." >&2
		exit 1
	fi
	from_conda node "kubelet kube-proxy" "kubernetes-node=$kubernetes_version"
}

install_krew() {
	from_module kubectl-krew sigs.k8s.io/krew/cmd/krew
	from_module validate-krew-manifest sigs.k8s.io/krew/cmd/validate-krew-manifest
}

install_release() {
	if [[ $from == conda ]]; then
		from_conda release goreleaser "goreleaser=$goreleaser"
	else
		from_go goreleaser "github.com/goreleaser/goreleaser/v2@v$goreleaser"
	fi
}

install_lint() {
	if [[ $from == conda ]]; then
		from_conda lint "golangci-lint actionlint shellcheck ruff mypy" \
			"golangci-lint=$golangci_lint" "actionlint=$actionlint" shellcheck=0.11.0 ruff=0.16.9 mypy=2.3.0 python=3.11
		return
	fi
	local program
	for program in shellcheck ruff mypy; do
		if ! command -v "$program" >/dev/null; then
			echo "error: $program is not a Go program. Install it, or install micromamba." >&2
			exit 1
		fi
	done
	from_go golangci-lint "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$golangci_lint"
	from_go actionlint "github.com/rhysd/actionlint/cmd/actionlint@v$actionlint"
}

install_bench() {
	if [[ $from == conda ]]; then
		from_conda bench tofu "opentofu=$opentofu"
	elif ! command -v tofu >/dev/null; then
		echo "error: go install cannot build OpenTofu. Install tofu $opentofu, or install micromamba." >&2
		exit 1
	fi
	from_go terraform-provider-openstack "github.com/terraform-provider-openstack/terraform-provider-openstack/v3@v$openstack_provider"
}

if [[ $from != conda && $from != go ]]; then
	echo "error: TOOLS_FROM is \"$from\". Set it to conda or go." >&2
	exit 2
fi
mkdir -p "$bin"
if command -v flock >/dev/null; then
	exec 9>"$tools/lock"
	flock 9
fi
pins=$({ echo "$from $tools"; cat hack/tools.sh hack/tools/go.mod; } | cksum)
for group in "${@:-lab}"; do
	if ! declare -F "install_$group" >/dev/null; then
		echo "error: there is no group \"$group\". Choose from: lab, s3, node, krew, release, lint, bench." >&2
		exit 2
	fi
	# The stamp lies among the programs, so that it goes when they do.
	stamp=$bin/.$group.stamp
	if [[ ! -f $stamp || $(<"$stamp") != "$pins" ]]; then
		"install_$group"
		echo "$pins" >"$stamp"
	fi
done

# talosctl is not built from source, so without conda-forge the user's own serves.
if [[ ! -x $bin/talosctl && " ${*:-lab} " == *" lab "* ]]; then
	if own=$(type -P talosctl); then
		ln -sf "$own" "$bin/talosctl"
	else
		echo "note: there is no talosctl. The demo does without; some tests need it. Install it, or micromamba." >&2
	fi
fi
