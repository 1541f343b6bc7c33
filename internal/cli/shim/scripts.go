package shim

import (
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/shell"
)

// header starts every script. It is how we, and the talosctl script, know one of ours.
const (
	marker = "# Written by openstack-talos. Remove it with: shim uninstall"
	header = "#!/bin/sh\n" + marker + "\n"
)

// plugin defines the function that hands over to the plugin, as the name in $1.
// Every hand-over is an exec, so signals, streams and the exit code need no forwarding.
const plugin = `
plugin() {
	if [ ! -x @PLUGIN@ ]; then
		printf 'error: the plugin %s is gone\n  Install it again, then run its "shim install" or "shim uninstall".\n' @PLUGIN@ >&2
		exit 127
	fi
	export ` + NameVariable + `="$1"
	shift
	exec @PLUGIN@ "$@"
}
`

// talosctl looks for the real one on each call, so that it can be upgraded or moved.
// It does so in a subshell, and sets no variable that the real one could inherit.
const talosctl = `
case ${1-} in
openstack)
	shift
	plugin 'talosctl openstack' "$@"
	;;
__complete | __completeNoDesc)
	if [ $# -gt 2 ] && [ "$2" = openstack ]; then
		complete_with() {
			_openstack_talos_request=$1
			shift 2
			plugin 'talosctl openstack' "$_openstack_talos_request" "$@"
		}
		complete_with "$@"
	fi
	;;
esac

real_talosctl() {
	rest=${PATH-}:
	while [ -n "$rest" ]; do
		dir=${rest%%:*} rest=${rest#*:}
		file=${dir:-.}/talosctl line=
		if [ -f "$file" ] && [ -x "$file" ]; then
			{ read -r line && [ "$line" = '#!/bin/sh' ] && read -r line; } 2>/dev/null <"$file"
			if [ "$line" != '` + marker + `' ]; then
				printf '%s\n' "$file"
				return
			fi
		fi
	done
}

set -- "$(real_talosctl)" "$@"
if [ -z "$1" ]; then
	printf 'error: the real talosctl is not on PATH\n  %s only adds "talosctl openstack". Install talosctl in another folder.\n' "$0" >&2
	exit 127
fi
exec "$@"
`

// script is one file that Install writes.
type script struct{ name, text string }

// scripts gives the files for the plugin at a path, the talosctl script first.
func scripts(pluginPath string) []script {
	start := header + strings.ReplaceAll(plugin, "@PLUGIN@", shell.QuoteAlways(pluginPath))
	return []script{
		{"talosctl", start + talosctl},
		{"talosctl-openstack", start + "\nplugin talosctl-openstack \"$@\"\n"},
		// kubectl completes a plugin through a program of such a name, and krew installs none.
		{"kubectl_complete-talosctl_openstack", start + "\nplugin 'kubectl talosctl-openstack' __complete \"$@\"\n"},
		{"kubectl_complete-openstack_talos", header + "exec kubectl-openstack_talos __complete \"$@\"\n"},
	}
}
