package cli

import (
	"io"
	"os/exec"
	"strings"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cli/shim"
)

// wrongPlugin returns the error for a command line that is meant for the other plugin, or nil.
func (a *app) wrongPlugin(own *cobra.Command, args []string) error {
	if cmd, _, _ := own.Find(args); cmd != own {
		return nil
	}
	other := Talosctl
	if a.plugin == Talosctl {
		other = Kubectl
	}
	// Making a command sets its flags' defaults in the app.
	root := newRootCommand(newApp(other, "", a.in, io.Discard, io.Discard))
	cmd, _, err := root.Find(args)
	if err != nil || cmd == root {
		return nil
	}
	// The arguments are not repeated, as they may hold secrets.
	path := strings.Join(commandWords(cmd), " ")
	unknown := problem.Usage("%q has no command %q", a.name, path)
	name, installed := other.nameHere()
	if !installed {
		return unknown.Next("The other plugin has it, and is not on PATH. Install %s, and run %q.", strings.TrimPrefix(name, "kubectl "), name+" "+path)
	}
	return unknown.Next("The other plugin has it: run %q.", name+" "+path)
}

func commandWords(cmd *cobra.Command) []string {
	if !cmd.HasParent() {
		return nil
	}
	return append(commandWords(cmd.Parent()), cmd.Name())
}

// nameHere returns what starts a plugin on this machine. "talosctl openstack" needs the shim, which Windows lacks.
func (p Plugin) nameHere() (name string, installed bool) {
	onPath := func(program string) bool {
		_, err := exec.LookPath(program)
		return err == nil
	}
	switch {
	case p == Kubectl:
		return string(p), onPath("kubectl-openstack_talos")
	case shim.Active():
		return string(p), true
	case onPath("kubectl-talosctl_openstack"):
		return "kubectl talosctl-openstack", true
	}
	return "talosctl-openstack", onPath("talosctl-openstack")
}
