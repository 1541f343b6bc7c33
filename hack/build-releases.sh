#!/usr/bin/env bash
# Builds the plugins of earlier releases from this repository's history, for test/compat.
#
#   hack/build-releases.sh [COMMIT...]
#
# The default is every release in test/compat/testdata/releases.txt. Each is built once, into
# .tools/releases/COMMIT, which holds its source and bin/. The script prints those folders.
set -euo pipefail

cd "$(dirname "$0")/.."
cache=$PWD/.tools/releases
commits=("$@")
if ((${#commits[@]} == 0)); then
	mapfile -t commits <test/compat/testdata/releases.txt
fi

for name in "${commits[@]}"; do
	if ! commit=$(git rev-parse --quiet --verify "$name^{commit}"); then
		echo "error: this clone lacks the commit $name, from which the upgrade test builds a release" >&2
		echo "  If it is shallow, run \`git fetch --unshallow\`, or give actions/checkout \`fetch-depth: 0\`." >&2
		exit 1
	fi
	if [[ ! -d $cache/$commit ]]; then
		echo "building release $name" >&2
		mkdir -p "$cache"
		scratch=$(mktemp -d "$cache/.new.XXXXXX")
		trap 'rm -rf "$scratch"' EXIT
		git archive "$commit" | tar -x -C "$scratch"
		go -C "$scratch" build -buildvcs=false -ldflags '-s -w' -o bin/ ./cmd/...
		# Only a whole build gets the name. Another run may have been faster.
		mv -T "$scratch" "$cache/$commit" || [[ -d $cache/$commit ]]
	fi
	echo "$cache/$commit"
done
