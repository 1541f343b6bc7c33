#!/usr/bin/env bash
# Takes a cluster of real Talos nodes through day 2, and checks each change with kubectl and talosctl.
#
#   bin/lab run --nodes talos -- hack/real-talos/day2.sh [STEP...]
#
# With no step it runs them all in a scratch folder. Named steps run on the cluster of the current folder.
set -euo pipefail

steps=(create live_patch network_patch control_plane_patch undone_patch staged_patch upgrade replace_worker restore remove)
example=$(cd "$(dirname "$0")/../../examples/demo-talos" && pwd)/cluster.yaml

# Outside the lab, these commands would change a cluster on the user's own cloud.
if [[ ${OS_CLOUD:-} != lab ]]; then
	echo 'error: this runs only in the lab. Run "make test-talos-day2".' >&2
	exit 2
fi

up() { kubectl openstack-talos up --yes --no-verify; }
settled() { kubectl openstack-talos plan --exit-code; }

# expect WHAT GOT WANT
expect() {
	[[ $2 == "$3" ]] || { echo "error: $1 is \"$2\", not \"$3\"" >&2 && exit 1; }
}

# differs WHAT NOW BEFORE
differs() {
	[[ -n $2 && $2 != "$3" ]] || { echo "error: $1 is \"$2\", and was \"$3\"" >&2 && exit 1; }
}

# worker FIELD and plane FIELD print a field of that Node.
node() { kubectl get nodes --selector "$1" --output "jsonpath={.items[0]$2}"; }
worker() { node '!node-role.kubernetes.io/control-plane' "$1"; }
plane() { node node-role.kubernetes.io/control-plane "$1"; }
on_worker() {
	local address
	address=$(worker '.status.addresses[?(@.type=="InternalIP")].address') && talosctl --nodes "$address" "$@"
}
boot_id() { on_worker read /proc/sys/kernel/random/boot_id; }

# pool FIELDS gives the workers these fields, in place of those that it gave them before.
pool() { sed --in-place "/name: general/s|disk: 20.*|disk: 20, $1}|" cluster.yaml; }

create() {
	cp "$example" cluster.yaml
	up
	settled
}

live_patch() {
	local boot
	boot=$(boot_id)
	echo 'machine: {kubelet: {extraConfig: {maxPods: 99}}}' >pods.yaml
	pool 'patches: [pods.yaml]'
	up
	kubectl wait nodes "$(worker .metadata.name)" --for 'jsonpath={.status.capacity.pods}=99' --timeout 2m
	expect "the boot ID" "$(boot_id)" "$boot"
	settled
}

# Such a change is tried first, so that Talos would take it back if it cut the node off.
network_patch() {
	echo 'machine: {network: {interfaces: [{interface: spare, dummy: true, routes: [{network: 192.0.2.0/24}]}]}}' >route.yaml
	pool 'patches: [route.yaml]'
	up
	expect "the number of routes" "$(on_worker get routes | grep -c '192.0.2.0/24.*spare')" 1
	sleep 130 # longer than a trial lasts
	expect "the number of routes after the trial's time" "$(on_worker get routes | grep -c '192.0.2.0/24.*spare')" 1
	settled
}

control_plane_patch() {
	echo 'cluster: {apiServer: {extraArgs: {event-ttl: 2h}}}' >api.yaml
	sed --in-place '/^controlPlane:/s|}$|, patches: [api.yaml]}|' cluster.yaml
	up
	expect "the number of API servers with the flag" \
		"$(kubectl get pods --namespace kube-system --selector k8s-app=kube-apiserver --output yaml | grep -c -- --event-ttl=2h)" 1
	settled
}

# Only the kubelet itself knows that it has no such flag.
undone_patch() {
	local status=0
	cp cluster.yaml good.yaml
	echo 'machine: {kubelet: {extraArgs: {no-such-flag: "1"}}}' >bad.yaml
	pool 'patches: [bad.yaml]'
	up || status=$?
	expect "the exit code" "$status" 1
	mv good.yaml cluster.yaml
	expect "the number of bad flags" "$(on_worker get kubeletspec --output yaml | grep -c no-such-flag)" 0
	settled
}

staged_patch() {
	local boot
	boot=$(boot_id)
	echo 'machine: {files: [{path: /var/day2, op: create, permissions: 0o644, content: written}]}' >file.yaml
	pool 'patches: [file.yaml]'
	up
	differs "the boot ID" "$(boot_id)" "$boot"
	expect "the file" "$(on_worker read /var/day2)" written
	settled
}

upgrade() {
	local server
	server=$(worker .spec.providerID)
	pool 'extensions: [siderolabs/fuse3]'
	up
	expect "the server" "$(worker .spec.providerID)" "$server"
	expect "the number of extensions named fuse3" "$(on_worker get extensions | grep -c fuse3)" 1
	settled
}

replace_worker() {
	local server
	server=$(worker .spec.providerID)
	talosctl-openstack node replace "$(worker .metadata.name)" --yes
	expect "the number of Nodes" "$(kubectl get nodes --output name | wc -l)" 2
	differs "the worker's server" "$(worker .spec.providerID)" "$server"
	settled
}

restore() {
	kubectl create configmap before
	talosctl-openstack etcd snapshot day2.snapshot
	kubectl create configmap after
	lab stop "$(plane .spec.providerID | sed 's|.*/||')"
	talosctl-openstack etcd restore day2.snapshot --yes --delete-local-data
	expect "what is restored" "$(kubectl get configmap before after --ignore-not-found --output name)" configmap/before
	kubectl openstack-talos verify
}

remove() {
	kubectl openstack-talos down --yes
}

if (($# == 0)); then
	scratch=$(mktemp -d)
	trap 'rm -rf "$scratch"' EXIT
	cd "$scratch"
	set -- "${steps[@]}"
fi
for step in "$@"; do
	[[ " ${steps[*]} " == *" $step "* ]] || { echo "error: there is no step \"$step\". Choose from: ${steps[*]}." >&2 && exit 2; }
	started=$SECONDS
	echo "== $step"
	"$step"
	echo "== $step took $((SECONDS - started))s"
done
