package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/cli/shim"
)

// Plugin is one of the two programs.
type Plugin string

// The plugins, by their usual names.
const (
	Kubectl  Plugin = "kubectl openstack-talos"
	Talosctl Plugin = "talosctl openstack"
)

// programName is the file name in argv[0], without Windows' extension.
func programName(argv0 string) string {
	name := filepath.Base(argv0)
	if strings.EqualFold(filepath.Ext(name), ".exe") {
		return name[:len(name)-len(".exe")]
	}
	return name
}

// typedName works out what the user typed to start us. A shell passes the word
// that was typed as argv[0], whereas kubectl passes the path that it found on PATH.
func typedName(argv0 string) string {
	name := programName(argv0)
	plugin, ok := strings.CutPrefix(name, "kubectl-")
	if !ok || !filepath.IsAbs(argv0) {
		return name
	}
	if found, err := exec.LookPath(name); err != nil || !shim.SameFile(found, argv0) {
		return name
	}
	return "kubectl " + strings.ReplaceAll(plugin, "_", "-")
}

// invocation gives the name that the user typed, and the arguments for cobra.
func invocation(argv []string) (name string, args []string) {
	name, args = typedName(argv[0]), argv[1:]
	if typed := os.Getenv(shim.NameVariable); typed != "" {
		// It must not reach the programs that we start.
		_ = os.Unsetenv(shim.NameVariable)
		name = typed
	}
	// kubectl completes a plugin by running a program of this name, which can be a link to us.
	if strings.HasPrefix(name, "kubectl_complete-") {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	return name, args
}
