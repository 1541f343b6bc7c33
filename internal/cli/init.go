package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/shell"
	"github.com/openstack-talos/openstack-talos/internal/cli/scaffold"
	"github.com/openstack-talos/openstack-talos/internal/ops"
)

func newInitCommand(a *app) *cobra.Command {
	var opts scaffold.Options
	cmd := a.newCommand(commandSpec{
		Use:   "init",
		Short: "Write a cluster.yaml from what the cloud offers",
		Long: `Write a cluster.yaml from what the cloud offers. On a terminal it asks, and shows
the file before writing it. With --yes it picks what the flags leave open, and
says why. It changes nothing in the cloud, and never overwrites a file.`,
		Example: a.examples(
			"# Answer a few questions", "init",
			"# Ask nothing, and admit one office to the APIs", "init --yes --name demo --allow 203.0.113.0/24",
			"# A single node", "init --yes --control-planes 1 --workers 0"),
		Flags: filenameFlag | cloudFlag | yesFlag,
		Run:   func(ctx context.Context) error { return runInit(ctx, a, opts) },
	})
	flags := cmd.Flags()
	flags.StringVar(&opts.Name, "name", "demo", "the cluster's name")
	flags.StringVar(&opts.Region, "region", "", "the region (default: that of the credentials)")
	flags.StringVar(&opts.External, "external", "", "the external network, if the cloud has several")
	flags.StringVar(&opts.Network, "network", "", "an existing network for the nodes, in place of a new one")
	flags.IntVar(&opts.ControlPlanes, "control-planes", 3, "the number of control planes")
	flags.IntVar(&opts.Workers, "workers", 2, "the number of workers")
	flags.StringVar(&opts.ControlPlaneFlavor, "control-plane-flavor", "", "the control planes' flavor (default: the smallest with 2 vCPU and 4 GB)")
	flags.StringVar(&opts.WorkerFlavor, "worker-flavor", "", "the workers' flavor (default: the smallest with 2 vCPU and 4 GB)")
	flags.IntVar(&opts.Disk, "disk", 0, "boot from volumes of this many GiB (default: the flavor's disk, if it has one)")
	flags.StringSliceVar(&opts.Zones, "zones", nil, "the availability zones to spread the nodes over")
	flags.StringSliceVar(&opts.Allow, "allow", nil, "the address ranges that may reach the Kubernetes and Talos APIs (default: anyone)")
	flags.Lookup("filename").Usage = "the file to write, or - for stdout"
	flags.Lookup("os-cloud").Usage = "the clouds.yaml entry to log in with (default: $OS_CLOUD)"
	flags.Lookup("yes").Usage = "ask nothing"
	return cmd
}

func runInit(ctx context.Context, a *app, opts scaffold.Options) error {
	toStdout := a.filename == "-"
	if err := opts.Check(); err != nil {
		return err
	}
	if err := scaffold.CheckFree(a.filename); err != nil && !toStdout {
		return err
	}
	// The form needs a terminal that can move its cursor.
	if !a.yes && (!a.interactive || os.Getenv("TERM") == "dumb") {
		return problem.Usage("there is no terminal on which to show the form").Next("Pass --yes to let init pick what the flags leave open.")
	}
	c, err := a.selector(ctx).NoFile(ctx)
	if err != nil {
		return err
	}
	var choose ops.Choose
	if !a.yes {
		choose = func(title string, names []string, start int) (int, error) { return a.askOne(ctx, title, names, start) }
	}
	session, err := c.Login(ctx, opts.Region, choose)
	if err != nil {
		return err
	}
	opts.Cloud = session.Credentials.Name
	// The region is pinned wherever there is a choice, so that a stray OS_REGION_NAME cannot move the cluster.
	if opts.Region != "" || len(session.Regions) > 1 || len(session.Credentials.Regions) > 1 {
		opts.Region = session.Region
	}
	var inventory *scaffold.Inventory
	task := a.report.Task("", "project "+session.ProjectName)
	err = task.Run(func() (err error) {
		if inventory, err = scaffold.Survey(ctx, session); err != nil {
			return err
		}
		task.Result("region %s", session.Region)
		return nil
	})
	if err != nil {
		return err
	}

	var config *scaffold.Config
	if a.yes {
		config, err = inventory.Choose(opts)
	} else {
		config, err = a.askConfig(ctx, inventory, opts)
	}
	if err != nil {
		return err
	}
	if a.yes {
		for _, reason := range config.Reasons {
			a.report.Notice("%s", reason)
		}
	}
	if toStdout {
		return a.write(config.Text())
	}
	if err := config.Write(a.filename); err != nil {
		return err
	}
	up := "up"
	if a.filename != defaultFilename {
		up += " -f " + shell.Quote(a.filename)
	}
	fmt.Fprintf(a.out, "Wrote %s. Build the cluster with:\n  %s\n", a.filename, a.command(up))
	return nil
}
