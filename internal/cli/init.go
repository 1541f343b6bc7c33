package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/shell"
	"github.com/openstack-talos/openstack-talos/internal/cli/scaffold"
	"github.com/openstack-talos/openstack-talos/internal/ops"
)

func newInitCommand(a *app) *cobra.Command {
	var wishes scaffold.Options
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write a cluster.yaml from what the cloud offers",
		Long: `Write a cluster.yaml from what the cloud offers. On a terminal it asks, and shows
the file before writing it. With --yes it picks what the flags leave open, and
says why. It changes nothing in the cloud, and never overwrites a file.`,
		Example: a.examples(
			"# Answer a few questions", "init",
			"# Ask nothing, and admit one office to the APIs", "init --yes --name demo --allow 203.0.113.0/24",
			"# A single node", "init --yes --control-planes 1 --workers 0"),
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return runInit(cmd.Context(), a, wishes) },
	}
	flags := cmd.Flags()
	flags.StringVar(&wishes.Name, "name", "demo", "the cluster's name")
	flags.StringVar(&wishes.Region, "region", "", "the region (default: that of the credentials)")
	flags.StringVar(&wishes.External, "external", "", "the external network, if the cloud has several")
	flags.StringVar(&wishes.Network, "network", "", "an existing network for the nodes, in place of a new one")
	flags.IntVar(&wishes.ControlPlanes, "control-planes", 3, "the number of control planes")
	flags.IntVar(&wishes.Workers, "workers", 2, "the number of workers")
	flags.StringVar(&wishes.ControlPlaneFlavor, "control-plane-flavor", "", "the control planes' flavor (default: the smallest with 2 vCPU and 4 GB)")
	flags.StringVar(&wishes.WorkerFlavor, "worker-flavor", "", "the workers' flavor (default: the smallest with 2 vCPU and 4 GB)")
	flags.IntVar(&wishes.Disk, "disk", 0, "boot from volumes of this many GiB (default: the flavor's disk, if it has one)")
	flags.StringSliceVar(&wishes.Zones, "zones", nil, "the availability zones to spread the nodes over")
	flags.StringSliceVar(&wishes.Allow, "allow", nil, "the address ranges that may reach the Kubernetes and Talos APIs (default: anyone)")
	a.addFilenameFlag(cmd)
	a.addCloudFlag(cmd)
	a.addYesFlag(cmd)
	flags.Lookup("filename").Usage = "the file to write, or - for stdout"
	flags.Lookup("os-cloud").Usage = "the clouds.yaml entry to log in with (default: $OS_CLOUD)"
	flags.Lookup("yes").Usage = "ask nothing"
	return cmd
}

func runInit(ctx context.Context, a *app, wishes scaffold.Options) error {
	toStdout := a.filename == "-"
	if err := wishes.Check(); err != nil {
		return err
	}
	if err := scaffold.CheckFree(a.filename); err != nil && !toStdout {
		return err
	}
	// The form needs a terminal that can move its cursor.
	if !a.yes && (!a.interactive || os.Getenv("TERM") == "dumb") {
		return problem.Usage("there is no terminal on which to show the form").Next("Pass --yes to let init pick what the flags leave open.")
	}
	c, err := a.selector(ctx).NoFile()
	if err != nil {
		return err
	}
	var choose ops.Choose
	if !a.yes {
		choose = func(title string, names []string, start int) (int, error) { return a.askOne(ctx, title, names, start) }
	}
	session, err := c.Login(ctx, wishes.Region, choose)
	if err != nil {
		return err
	}
	// Pinned wherever there is a choice, so that a stray OS_REGION_NAME cannot move the cluster.
	if wishes.Cloud = session.Credentials.Name; wishes.Region != "" || len(session.Regions) > 1 || len(session.Credentials.Regions) > 1 {
		wishes.Region = session.Region
	}
	var offer *scaffold.Inventory
	task := a.progress().Task("", "project "+session.ProjectName)
	if err := task.Run(func() (err error) {
		if offer, err = scaffold.Survey(ctx, session); err == nil {
			task.Result("region %s", session.Region)
		}
		return err
	}); err != nil {
		return err
	}

	var draft *scaffold.Config
	if a.yes {
		draft, err = offer.Choose(wishes)
	} else {
		draft, err = a.askDraft(ctx, offer, wishes)
	}
	if err != nil {
		return err
	}
	if a.yes {
		for _, reason := range draft.Reasons {
			a.progress().Notice("%s", reason)
		}
	}
	if toStdout {
		_, err := a.out.Write(draft.Text())
		return err
	}
	if err := draft.Write(a.filename); err != nil {
		return err
	}
	up := "up"
	if a.filename != defaultFilename {
		up += " -f " + shell.Quote(a.filename)
	}
	fmt.Fprintf(a.out, "Wrote %s. Build the cluster with:\n  %s\n", a.filename, a.command(up))
	return nil
}

// askDraft goes through the form until the user accepts the file.
func (a *app) askDraft(ctx context.Context, offer *scaffold.Inventory, wishes scaffold.Options) (*scaffold.Config, error) {
	if err := offer.Resolve(&wishes); err != nil {
		return nil, err
	}
	for {
		if err := a.askWishes(ctx, offer, &wishes); err != nil {
			return nil, err
		}
		draft, err := offer.Choose(wishes)
		if err != nil {
			return nil, err
		}
		switch answer, err := a.askReview(ctx, draft.Text()); {
		case err != nil:
			return nil, err
		case answer == reviewWrite:
			return draft, nil
		case answer == reviewCancel:
			return nil, errors.New("cancelled; nothing was written")
		}
	}
}
