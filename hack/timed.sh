#!/usr/bin/env bash
# Runs make once for each argument, goes on after a failure, and ends with each one's time.
#
#   hack/timed.sh lint 'test-heavy SHARE=1/6'
set -uo pipefail

cd "$(dirname "$0")/.." || exit
status=0
summary=()
for part; do
	read -ra words <<<"$part"
	started=$SECONDS
	outcome=passed
	echo "== make $part"
	if ! make --no-print-directory "${words[@]}"; then
		outcome=FAILED
		status=1
	fi
	summary+=("== make $part $outcome in $((SECONDS - started))s")
done
printf '%s\n' "${summary[@]}"
exit $status
