package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/buildinfo"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cli/scaffold"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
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
	session, err := initSession(ctx, a, wishes.Region)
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
	fmt.Fprintf(a.out, "Wrote %s. Build the cluster with:\n  %s\n", a.filename, a.command(upArguments(a.filename)))
	return nil
}

var plainPath = regexp.MustCompile(`^[\w./-]+$`)

func upArguments(filename string) string {
	switch {
	case filename == defaultFilename:
		return "up"
	case plainPath.MatchString(filename):
		return "up -f " + filename
	}
	return "up -f '" + strings.ReplaceAll(filename, "'", `'\''`) + "'"
}

// initSession logs in, asking for the cloud and the region where there is a choice.
func initSession(ctx context.Context, a *app, region string) (*openstack.Session, error) {
	if a.yes {
		return a.connect(ctx, "", region)
	}
	offers, err := clouds.List(a.credentialOptions(ctx, "", region))
	if err != nil {
		return nil, err
	}
	chosen := slices.IndexFunc(offers, func(offer clouds.Offer) bool { return offer.Default })
	if a.osCloud == "" && len(offers) > 1 {
		if chosen, err = a.askCloud(ctx, offers, max(chosen, 0)); err != nil {
			return nil, err
		}
	}
	if chosen < 0 {
		// Loading says best why there is no login.
		return a.connect(ctx, "", region)
	}
	offer := offers[chosen]
	if region == "" && len(offer.Regions) > 1 {
		if region, err = a.askRegion(ctx, offer.Regions, offer.Regions[0]); err != nil {
			return nil, err
		}
	}
	session, err := a.connect(ctx, offer.Name, region)
	if err != nil || region != "" || len(offer.Regions) > 0 || len(session.Regions) < 2 {
		return session, err
	}
	login := *session.Credentials
	if login.Region, err = a.askRegion(ctx, session.Regions, session.Region); err != nil || login.Region == session.Region {
		return session, err
	}
	return openstack.Connect(ctx, &login, openstack.Options{UserAgent: buildinfo.UserAgent(), Log: a.log})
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
