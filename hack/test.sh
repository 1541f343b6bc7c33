#!/usr/bin/env bash
# Runs one tier of the tests. test/tier says how a test comes to be in a tier.
#
#   hack/test.sh unit|e2e|heavy|sweep|openstack|talos [GO-TEST-FLAG...]
#
# SHARE=2/6 limits the heavy tests to the second of six shares, and SHARE=commit/6 to the one
# that the commit's hash picks. HEAVY=1 adds the heavy tests on the real OpenStack.
set -euo pipefail

cd "$(dirname "$0")/.."
tier=${1:-}
shift || true
cores=$(getconf _NPROCESSORS_ONLN)
# make lint runs go vet.
go_test=(go test -vet off)

share=${SHARE:-}
if [[ $share =~ ^commit/([1-9][0-9]*)$ ]]; then
	count=${BASH_REMATCH[1]}
	hash=$(git rev-parse HEAD)
	share=$((16#${hash:0:8} % count + 1))/$count
fi
export OPENSTACK_TALOS_TEST_SHARE=$share
export OPENSTACK_TALOS_TEST_ALL=

# Prints a line for each test: its package, its name, and the functions of test/tier that it calls.
list_tests() {
	# shellcheck disable=SC2016 # expanded by awk
	find . -name '.?*' -prune -o -name '*_test.go' -exec awk '
		/^func (Test|Fuzz|Example)/ && !/^func TestMain[(]/ { test = $2; sub(/[(].*/, "", test) }
		test && match($0, /tier[.][A-Za-z0-9]+[(]/) { test = test " " substr($0, RSTART, RLENGTH - 1) }
		test && /^(func .*)?}$/ { dir = FILENAME; sub(/\/[^\/]*$/, "", dir); print dir, test; test = "" }' {} +
}

# choose GREP-ARGUMENT... sets packages and pattern to the tests whose lines grep picks.
# Naming the packages spares linking a test program for all the others.
choose() {
	local found
	if ! found=$(list_tests | grep -E "$@"); then
		echo "error: no test is in the tier $tier" >&2
		exit 1
	fi
	mapfile -t packages < <(cut -d' ' -f1 <<<"$found" | sort -u)
	pattern="^($(cut -d' ' -f2 <<<"$found" | sort -u | paste -sd'|'))\$"
}

# build gets all that the tests run, before they lose the network.
build() {
	hack/tools.sh lab "$@"
	go mod download
	export OPENSTACK_TALOS_TEST_BIN=$PWD/bin
	GOBIN=$OPENSTACK_TALOS_TEST_BIN go install ./cmd/... ./hack/lab/cmd/lab
}

with_heavy() {
	OPENSTACK_TALOS_TEST_ALL=1
	echo "heavy tests: ${share:-all}"
}

# A test waits for the lab much of its time, so more run at once than there are cores.
# The go command cannot see programs or clouds change, so only the first tier may use its cache of results.
case $tier in
unit)
	go mod download
	choose -v ' TestReal(OpenStack|Talos)| tier[.](E2E|Heavy)( |$)'
	# A program with the race detector otherwise sleeps for a second when it ends.
	export GORACE="atexit_sleep_ms=0 ${GORACE:-}"
	hack/loopback-only.sh "${go_test[@]}" -short -race -parallel $((cores * 2)) -timeout 10m "$@" "${packages[@]}"
	;;
e2e)
	build krew release
	hack/build-releases.sh >/dev/null
	choose ' tier[.]E2E'
	hack/loopback-only.sh "${go_test[@]}" -count 1 -parallel $((cores * 3 / 2)) -timeout 30m -run "$pattern" "$@" "${packages[@]}"
	;;
heavy)
	build bench
	with_heavy
	choose ' tier[.](Heavy|AlsoHeavy)'
	# One package at a time, as the heavy tests each fill a small machine.
	hack/loopback-only.sh "${go_test[@]}" -count 1 -p 1 -parallel $((cores * 2)) -timeout 90m -run "$pattern" -skip '^TestReal' "$@" "${packages[@]}"
	;;
sweep)
	build
	with_heavy
	hack/loopback-only.sh "${go_test[@]}" -count 1 -parallel $((cores * 4)) -timeout 60m -v "$@" ./test/reliability
	;;
openstack)
	build
	lab=hack/openstack-lab/openstack-lab.sh
	# A lab that is already up is used and left up.
	if ! $lab status >/dev/null 2>&1; then
		$lab install
		trap '$lab down' EXIT
		$lab up
	fi
	OPENSTACK_LAB_CLOUDS=$(realpath "${OPENSTACK_LAB_DIR:-/var/tmp/openstack-lab}/clouds.yaml")
	export OPENSTACK_LAB_CLOUDS
	if [[ ${HEAVY:-} == 1 ]]; then
		with_heavy
	fi
	choose ' TestRealOpenStack'
	# One package at a time, as they share the cloud's quota.
	status=0
	"${go_test[@]}" -count 1 -timeout 20m "$@" ./hack/lab/contract || status=$?
	"${go_test[@]}" -count 1 -p 1 -timeout 60m -run "$pattern" "$@" "${packages[@]}" || status=$?
	choose ' (TestScaleFromZero|TestHealHungWorker|TestRestoreLatest)( |$)'
	OPENSTACK_TALOS_TEST_CLOUD=openstack "${go_test[@]}" -count 1 -p 1 -timeout 60m -run "$pattern" "$@" "${packages[@]}" || status=$?
	exit $status
	;;
talos)
	go mod download
	choose ' TestRealTalos'
	OPENSTACK_TALOS_TEST_TALOS=1 unshare --map-root-user --net "${go_test[@]}" -count 1 -p 1 -timeout 90m -v -run "$pattern" "$@" "${packages[@]}"
	;;
*)
	echo "error: there is no tier \"$tier\". Choose from: unit, e2e, heavy, sweep, openstack, talos." >&2
	exit 2
	;;
esac
