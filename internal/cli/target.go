package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// addTargetFlags adds the flags that choose the cluster of a command that serves any Talos cluster.
func (a *app) addTargetFlags(cmd *cobra.Command) {
	kubectl := genericclioptions.NewConfigFlags(true)
	// Our objects have namespaces of their own, and a token would be a secret among the arguments.
	kubectl.Namespace, kubectl.BearerToken = nil, nil
	kubectl.AddFlags(cmd.Flags())
	cmd.Flags().Lookup("cache-dir").DefValue = "~/.kube/cache"
	cmd.PreRun = func(*cobra.Command, []string) { a.kubectl = kubectl }
	a.addClusterFlags(cmd)
}

// selector returns what the running command's flags say of which cluster is meant.
func (a *app) selector(ctx context.Context) ops.Selector {
	flags := a.running.Flags()
	selector := ops.Selector{
		Options:   api.Options{Cloud: a.osCloud, StateDir: a.stateDir, Progress: a.progress(), Log: a.log},
		Secrets:   a.secrets,
		Filename:  a.filename,
		FileNamed: flags.Changed("filename"),
		// A bundle can hide only the secrets that are known.
		Lenient: appliesNothing(strings.TrimPrefix(a.running.CommandPath(), a.name+" ")) && !flags.Changed("bundle"),
	}
	if a.interactive {
		selector.Options.Password = func(label string) (string, error) { return a.password(ctx, label) }
	}
	if a.kubectl != nil {
		selector.Kubectl, selector.Context = a.kubectl, *a.kubectl.Context
		selector.ContextNamed = slices.ContainsFunc([]string{"context", "kubeconfig", "server", "cluster"}, flags.Changed)
		selector.ServerNamed = flags.Changed("server")
	}
	return selector
}

// appliesNothing reports whether a command uses neither values nor patches.
// Such a command runs despite their faults, and without their secrets.
func appliesNothing(command string) bool {
	return slices.Contains([]string{
		"down", "status", "doctor", "kubeconfig", "talosconfig", "env", "etcd snapshot", "node console", "ccm status",
		"image upload", "image list", "image prune", "verify", "verify-nodes", "verify-lb", "verify-volume",
	}, command)
}
