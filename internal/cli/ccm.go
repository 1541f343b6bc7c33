package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

func newCCMCommand(a *app) *cobra.Command {
	return newGroup(&cobra.Command{
		Use:   "ccm",
		Short: "Manage the OpenStack cloud controller manager of any Talos cluster",
		Long: "The cloud controller manager (CCM) gives Nodes their ProviderIDs and zones, and Services their\n" +
			"Octavia load balancers. These commands need only a kubeconfig and cloud credentials.",
		Example: a.examples("# Install it in the current context's cluster, then check it", "ccm install", "verify"),
	}, newCCMRenderCommand(a), newCCMInstallCommand(a), newCCMStatusCommand(a), newCCMUninstallCommand(a))
}

// addCCMFlags adds the flags that render and install share.
func addCCMFlags(cmd *cobra.Command, o *ops.CCMOptions) {
	flags, v := cmd.Flags(), &o.Overrides
	flags.StringVar(&v.ClusterName, "cluster-name", "", "the name in the CCM's load balancers, unique in the project (default: the one it has, else a new one)")
	flags.StringVar(&v.Subnet, "subnet", "", "the subnet for load balancers, by name or ID (default: the nodes')")
	flags.StringVar(&v.FloatingNetwork, "floating-network", "", "the network of their floating IPs, by name or ID (default: the router's)")
	flags.StringVar(&v.Provider, "provider", "", "the Octavia provider (default: amphora if the cloud has it)")
	flags.BoolVar(&v.InternalOnly, "internal", false, "give load balancers no floating IPs")
	flags.BoolVar(&v.NoLoadBalancers, "no-load-balancers", false, "turn load balancing off")
	flags.StringVar(&o.CredentialCloud, "credential-cloud", "", "a clouds.yaml entry whose credential the cluster is to use")
	flags.BoolVar(&o.AllowPassword, "allow-password", false, "let a password enter the cluster if no application credential can")
	flags.StringArrayVar(&o.ValueFiles, "values", nil, "a file of Helm values, with cloud.conf's settings under cloudConfig (repeatable)")
	flags.StringArrayVar(&o.Set, "set", nil, "a Helm value, as KEY=VALUE (repeatable)")
	flags.StringArrayVar(&o.SetString, "set-string", nil, "as --set, but the value stays text")
	flags.StringVar(&v.Kustomize, "kustomize", "", "a folder with a Kustomize overlay for the rendered chart")
	flags.StringVar(&v.Chart, "chart", "", "another chart: a path, REPOSITORY-URL/NAME@VERSION or oci://HOST/PATH:VERSION")
	_ = cmd.MarkFlagFilename("values", "yaml", "yml")
	_ = cmd.MarkFlagDirname("kustomize")
}

func newCCMRenderCommand(a *app) *cobra.Command {
	var opts ops.CCMOptions
	cmd := a.newCommand(commandSpec{
		Use:   "render",
		Short: "Print the objects that install would apply",
		Long: "Print the CCM's Secret and objects. Nothing is changed, and no credential is made.\n" +
			"The values of Secrets are hidden, in a form that Kubernetes refuses, unless --show-secrets is given.",
		Example: a.examples(
			"# See what an overlay does", "ccm render --kustomize ./ccm",
			"# For a cluster that does not exist yet",
			"ccm render --kubernetes-version 1.36.3 --cluster-name shop-prod --credential-cloud shop-ccm --show-secrets"),
		Flags:   targetFlags,
		Timeout: readTimeout,
		Check: func() error {
			if opts.KubernetesVersion != "" && opts.Overrides.ClusterName == "" {
				return problem.Usage("--kubernetes-version renders without a cluster, so it needs --cluster-name").
					Next("Choose a name that no other cluster in the project has.")
			}
			return opts.ReadValues()
		},
		Open: func(s ops.Selector, ctx context.Context) (*ops.Cluster, error) {
			if opts.KubernetesVersion != "" {
				return s.NoFile(ctx)
			}
			return s.Running(ctx)
		},
		OnCluster: func(ctx context.Context, c *ops.Cluster) error {
			manifest, err := c.RenderCCM(ctx, opts)
			if err != nil {
				return err
			}
			return a.write([]byte(manifest))
		},
	})
	addCCMFlags(cmd, &opts)
	cmd.Flags().BoolVar(&opts.ShowSecrets, "show-secrets", false, "print the credential too")
	cmd.Flags().StringVar(&opts.KubernetesVersion, "kubernetes-version", "", "render for this version, without asking a cluster or reading cluster.yaml")
	return cmd
}

func newCCMInstallCommand(a *app) *cobra.Command {
	var opts ops.CCMOptions
	cmd := a.newCommand(commandSpec{
		Use:   "install",
		Short: "Install or update the CCM, and wait until it runs",
		Long: "Work out the CCM's settings from the nodes and the cloud, give the cluster a credential, and\n" +
			"install the Helm release. Repeating it changes nothing. Give --values, --set, --kustomize and\n" +
			"--chart each time: it shows what it would drop of an earlier install, and asks.\n" +
			"With --new-credential and no such setting, it replaces the credential and keeps all else.",
		Example: a.examples(
			"# In the current context's cluster", "ccm install --os-cloud mycloud",
			"# With one of cloud.conf's settings changed", "ccm install --set cloudConfig.loadBalancer.max-shared-lb=5"),
		Flags:   targetFlags | outputFlag | yesFlag,
		Timeout: 15 * time.Minute,
		Check:   opts.ReadValues,
		Open:    ops.Selector.Running,
		OnCluster: func(ctx context.Context, c *ops.Cluster) error {
			opts.Approve = func(dropped *ccm.Dropped) error { return a.approveDrops(ctx, dropped) }
			state, err := c.InstallCCM(ctx, opts)
			if err != nil {
				return err
			}
			return a.print(state, func(w *page) { w.printf("The CCM runs. Check it with: %s\n", a.command("verify")) })
		},
	})
	addCCMFlags(cmd, &opts)
	cmd.Flags().BoolVar(&opts.NewCredential, "new-credential", false, "replace the cluster's credential even though it works")
	return cmd
}

func (a *app) approveDrops(ctx context.Context, dropped *ccm.Dropped) error {
	a.announce(func(w *page) {
		if dropped.Unrecorded {
			w.println("The installed CCM has no record of its flags, so these changes may undo some:")
		} else {
			w.printf("This drops settings of the installed CCM: %s\n", strings.Join(dropped.Settings, ", "))
		}
		for _, line := range dropped.Diff {
			w.printf("    %s\n", line)
		}
		w.println("To keep a setting, give its flag again.")
	})
	return a.confirm(ctx, "Install it so?")
}

func newCCMStatusCommand(a *app) *cobra.Command {
	return a.newCommand(commandSpec{
		Use:       "status",
		Short:     "Describe the cluster's CCM, whoever installed it",
		Long:      "Describe the CCM. The exit code is 1 if there is none, or if none of its pods is ready.",
		Example:   a.examples("# For a script", "ccm status -o json"),
		Flags:     targetFlags | outputFlag,
		Timeout:   2 * time.Minute,
		Open:      ops.Selector.Running,
		OnCluster: a.runCCMStatus,
	})
}

func (a *app) runCCMStatus(ctx context.Context, c *ops.Cluster) error {
	state, err := c.CCMStatus(ctx)
	if err != nil {
		return err
	}
	err = a.print(state, func(w *page) {
		if state.Installed {
			printCCM(w, state)
		}
	})
	switch {
	case err != nil:
		return err
	case !state.Installed:
		return problem.WithCode(api.ErrorUnhealthy, problem.New("this cluster has no CCM").Next("Install it with: %s", a.command("ccm install")))
	case state.Ready == 0:
		return problem.WithCode(api.ErrorUnhealthy, problem.New("none of the CCM's pods is ready"))
	}
	return nil
}

func printCCM(w *page, state *api.CCM) {
	w.printf("Workload:\t%s\n", state.Workload)
	if r := state.Release; r != nil {
		w.printf("Helm release:\t%s, revision %d, %s (chart %s)\n", r.Name, r.Revision, r.Status, r.Chart)
	} else {
		w.println("Installed by:\tanother tool")
	}
	w.printf("Cluster name:\t%s\nImage:\t%s\nLoad balancers:\t%s\n", state.ClusterName, state.Image, state.LoadBalancing.Describe())
	if c := state.Credential; c != nil {
		w.printf("Credential:\t%s, made for the cluster by user %s\n", c.ID, c.Owner)
	}
	w.printf("Pods:\t%d of %d ready\n", state.Ready, state.Desired)
	for _, pod := range state.Pods {
		if !pod.Ready {
			w.printf("\t%s on %s %s\n", pod.Name, cmp.Or(pod.Node, "no node"), cmp.Or(pod.Problem, "is not ready"))
		} else if w.wide {
			w.printf("\t%s on %s is ready\n", pod.Name, pod.Node)
		}
	}
}

func newCCMUninstallCommand(a *app) *cobra.Command {
	var force bool
	cmd := a.newCommand(commandSpec{
		Use:   "uninstall",
		Short: "Remove the CCM, its Secret and the credential made for it",
		Long: "Remove the CCM that this plugin installed. It refuses while Services have load balancers.\n" +
			"Nodes that join afterwards stay tainted until a CCM runs again.",
		Example: a.examples("# Without a question", "ccm uninstall --yes"),
		Flags:   targetFlags | yesFlag,
		Timeout: 10 * time.Minute,
		Open:    ops.Selector.Running,
		OnCluster: func(ctx context.Context, c *ops.Cluster) error {
			return c.UninstallCCM(ctx, force, func() error {
				return a.confirm(ctx, fmt.Sprintf("Remove the CCM from context %s?", c.Route.Kube.Context))
			})
		},
	})
	cmd.Flags().BoolVar(&force, "force", false, "go ahead though load balancers, or a credential, would be left behind")
	return cmd
}
