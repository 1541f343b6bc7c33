#!/usr/bin/env bash
# Builds a cluster, checks that it works, and removes it. Run it in the lab:
#
#   bin/lab run -- hack/demo.sh
#   bin/lab run --nodes talos -- hack/demo.sh talos
set -euo pipefail

# Outside the lab, these commands would build a cluster on the user's own cloud.
if [[ ${OS_CLOUD:-} != lab ]]; then
	echo 'error: the demo runs only in the lab. Run "make demo".' >&2
	exit 2
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
nodes=${1:-}
cp -R "$(dirname "$0")/../examples/demo${nodes:+-$nodes}/." "$scratch"
cd "$scratch"

show() {
	if [[ -t 1 && -z ${NO_COLOR:-} ]]; then
		printf '\n\033[1m$ %s\033[0m\n' "$*"
	else
		printf '\n$ %s\n' "$*"
	fi
	"$@"
}

# up ends with the checks. A real OpenStack lab outlives the demo, so a failed run cleans up too.
status=0
show kubectl openstack-talos up && show kubectl get nodes || status=$?
if [[ $nodes == talos && $status == 0 ]]; then
	show kubectl get pods --all-namespaces && show kubectl openstack-talos verify-lb || status=$?
fi
show kubectl openstack-talos down --yes
exit $status
