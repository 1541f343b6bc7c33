#!/usr/bin/env bash
# Runs every linter, and fails at the end if any of them did.
set -uo pipefail

cd "$(dirname "$0")/.." || exit
failed=()
check() {
	echo "== $1"
	"$@" || failed+=("$1")
}
gofmt() { ! command gofmt -l cmd hack internal manifests pkg test 2>&1 | grep .; }

# goreleaser wants a remote on a forge, which a local clone lacks.
check_release() (
	scratch=$(mktemp -d) && trap 'rm -rf "$scratch"' EXIT &&
		cp .goreleaser.yaml "$scratch" && cd "$scratch" && git init --quiet &&
		git remote add origin https://github.com/openstack-talos/openstack-talos &&
		goreleaser check
)

check gofmt
check go vet ./...
check golangci-lint run
# The programs of the lab's real nodes. They are built without cgo, and checking them so shares that work.
for module in hack/real-talos hack/real-talos/coredns hack/tools; do
	check env -C "$module" CGO_ENABLED=0 go vet ./...
	check env -C "$module" CGO_ENABLED=0 golangci-lint run
done
check shellcheck --external-sources --source-path=SCRIPTDIR .ci/run .ci/install hack/*.sh hack/real-talos/*.sh hack/real-talos/files/{flannel,init,installer,qemu,udevadm} \
	hack/bench/baselines/*.sh hack/karpenter/build.sh hack/openstack-lab/openstack-lab.sh
check ruff check hack/openstack-lab
# OpenStack's packages are installed only where the lab runs, and have no types.
check mypy --ignore-missing-imports hack/openstack-lab/lab
check actionlint .github/workflows/*.yml examples/fleet/.github/workflows/*.yml
check check_release

if ((${#failed[@]})); then
	echo "error: failed: ${failed[*]}" >&2
	exit 1
fi
