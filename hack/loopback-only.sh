#!/usr/bin/env bash
# Runs a command in a network namespace that has only loopback, so that a test
# cannot reach another machine. Where that cannot be had, it says so and runs
# the command as it is.
set -euo pipefail

ip=$(PATH=$PATH:/usr/sbin:/sbin command -v ip || echo ip)
# shellcheck disable=SC2016 # expanded by the inner shell
up=(sh -c '"$0" link set lo up && exec "$@"' "$ip")

as_root=(unshare --net "${up[@]}")
# The capabilities are dropped once loopback is up, so that file permissions still bind the tests.
# One stays, as the lab's load balancers listen on port 80.
kept=-all,+net_bind_service
as_user=(unshare --user --map-current-user --keep-caps --net "${up[@]}" setpriv "--inh-caps=$kept" "--ambient-caps=$kept")

if "${as_root[@]}" true 2>/dev/null; then
	exec "${as_root[@]}" "$@"
elif "${as_user[@]}" true 2>/dev/null; then
	exec "${as_user[@]}" "$@"
fi
echo "note: running without a network namespace, which needs unshare, ip and the kernel's leave" >&2
if ((EUID != 0)); then
	echo "note: a lab with Kubernetes then needs to listen on port 80: sudo sysctl net.ipv4.ip_unprivileged_port_start=80" >&2
fi
exec "$@"
