package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

func newAdoptCommand(a *app) *cobra.Command {
	var opts api.AdoptOptions
	var undo bool
	cmd := a.newCommand(commandSpec{
		Use:   "adopt",
		Short: "Take over a running Talos cluster that was built some other way",
		Long: `Read a running cluster with an administrator's talosconfig, find its servers,
network and endpoint in the cloud, and group its nodes into pools. Show the
cluster.yaml and the patches that describe it, and what they cannot express.
Then ask, write those files and the state folder, and tag the cloud's resources.

Nothing in the cluster is changed or restarted, and no file is overwritten. You can
stop the command at any time and run it again. "down" keeps what was adopted.`,
		Example: a.examples(
			"# See what would be written", "adopt --talosconfig talosconfig --dry-run",
			"# Take over the cluster of talosctl's current context", "adopt",
			"# Let go of it again", "adopt --undo"),
		Flags:   clusterFlags | outputFlag | yesFlag,
		Timeout: 30 * time.Minute,
		Check: func() error {
			for _, name := range []string{"name", "talos-context", "endpoints", "socks5"} {
				if undo && a.flags.Changed(name) {
					return problem.Usage("--%s has no effect with --undo, which goes by the cluster file", name).Next("Leave it out.")
				}
			}
			if !undo && (a.filename == "" || a.filename == "-") {
				return problem.Usage("-f must name the file to write").Next("--dry-run prints it.")
			}
			return nil
		},
		Run: func(ctx context.Context) error {
			if undo {
				return runUndo(ctx, a, api.UndoOptions{DryRun: opts.DryRun, BreakLease: opts.BreakLease})
			}
			return runAdopt(ctx, a, opts)
		},
	})
	flags := cmd.Flags()
	flags.StringVar(&opts.Talosconfig, "talosconfig", "", "an administrator's talosconfig (default: $TALOSCONFIG, else ~/.talos/config)")
	flags.StringVar(&opts.TalosContext, "talos-context", "", "the talosconfig's context (default: its current one)")
	flags.StringSliceVar(&opts.Endpoints, "endpoints", nil, "the Talos API's addresses (default: the talosconfig's)")
	flags.StringVar(&opts.Name, "name", "", "the cluster's name from now on (default: the one in its machine config)")
	flags.StringVar(&opts.SOCKS5, "socks5", "", "a proxy, as socks5://HOST:PORT, through which to reach the cluster")
	flags.BoolVar(&opts.DryRun, "dry-run", false, "show what would be written, and write nothing")
	flags.BoolVar(&undo, "undo", false, "let go of an adopted cluster, which goes on running")
	addBreakLeaseFlag(cmd, &opts.BreakLease)
	flags.Lookup("filename").Usage = "the cluster file to write, or with --undo to read"
	return cmd
}

func runAdopt(ctx context.Context, a *app, opts api.AdoptOptions) error {
	c, err := a.selector(ctx).NoFile(ctx)
	if err != nil {
		return err
	}
	opts.File = a.filename
	opts.Approve = func(adoption *api.Adoption) error {
		a.announce(func(w *page) { printAdoption(w, adoption) })
		return a.confirm(ctx, "Adopt the cluster "+adoption.Cluster+"?")
	}
	adoption, err := c.Adopt(ctx, opts)
	if adoption == nil {
		return outcome(ctx, err, fmt.Sprintf("The adoption is not finished. Run the same command again, or take it back with %q.", a.fileCommand(a.name, "adopt --undo")))
	}
	if err != nil {
		err = outcome(ctx, err, "")
	}
	return errors.Join(a.print(adoption, func(w *page) {
		switch {
		case len(adoption.Files) == 0:
			w.printf("Cluster %s is adopted already. Nothing was changed.\n", adoption.Cluster)
		case opts.DryRun:
			printAdoption(w, adoption)
			w.println("Nothing was changed.")
		default:
			w.printf("Cluster %s is adopted. Its secrets are in %s: back that folder up.\n", adoption.Cluster, adoption.StateDir)
		}
		if len(adoption.Pending) > 0 {
			w.println("The next \"up\" makes these changes:")
			printChanges(w, adoption.Pending, w.wide)
		}
		if !opts.DryRun && err == nil {
			w.printf("Next: %s\n", a.fileCommand(a.name, "plan"))
		}
	}), err)
}

func printAdoption(w *page, adoption *api.Adoption) {
	w.printf("Cluster %s in project %s, region %s: Talos %s, Kubernetes %s\n\n",
		adoption.Cluster, adoption.Project, adoption.Region, adoption.TalosVersion, adoption.KubernetesVersion)
	row := w.table("NODE\tPOOL\tADDRESS\tZONE\tFLAVOR\tTALOS\tKUBELET", "SERVER ID", "-")
	for _, n := range adoption.Nodes {
		row(n.Name, n.Pool, n.Address, n.Zone, n.Flavor, n.TalosVersion, n.KubeletVersion, n.ServerID)
	}
	for _, file := range slices.Backward(adoption.Files) {
		if file.Secret {
			w.printf("\n%s holds secrets. It is private, and hidden from Git.\n", file.Path)
		} else {
			w.printf("\n%s:\n    %s\n", file.Path, strings.ReplaceAll(strings.TrimSpace(file.Content), "\n", "\n    "))
		}
	}
	w.printf("\nThe cluster's secrets go into %s.\n\n", adoption.StateDir)
	printKept(w, "Taken over, and kept by \"down\":", adoption.Resources)
	w.println("\nChanges in the cloud:")
	printChanges(w, adoption.Changes, w.wide)
	if len(adoption.Notes) > 0 {
		w.println("\nNotes:")
	}
	for _, note := range adoption.Notes {
		w.printf("  ! %s\n", note)
	}
	w.println()
}

func runUndo(ctx context.Context, a *app, opts api.UndoOptions) error {
	c, err := a.selector(ctx).File(ctx)
	if err != nil {
		return err
	}
	show := func(w *page, removal *api.Removal) {
		w.printf("This lets go of the cluster %s, which goes on running:\n", removal.Cluster)
		printChanges(w, removal.Changes, true)
		printKept(w, "This becomes yours:", removal.Kept)
	}
	opts.Approve = func(removal *api.Removal) error {
		a.announce(func(w *page) { show(w, removal) })
		return a.confirm(ctx, "Let go of it?")
	}
	removal, err := c.UndoAdoption(ctx, opts)
	if err != nil {
		return outcome(ctx, err, fmt.Sprintf("The undo is not finished. Go on with %q.", a.fileCommand(a.name, "adopt --undo")))
	}
	return a.print(removal, func(w *page) {
		switch {
		case removal.ID == "":
			w.printf("The project holds no adoption of the cluster %s. Nothing was changed.\n", removal.Cluster)
		case opts.DryRun:
			show(w, removal)
			w.println("Nothing was changed.")
		default:
			w.printf("Cluster %s is no longer managed by this plugin. Its secrets are set aside in %s.\n", removal.Cluster, removal.SecretsDir)
			w.printf("%s and its patches stay, and are yours to delete.\n", a.filename)
		}
	})
}
