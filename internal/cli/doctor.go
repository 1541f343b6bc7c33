package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/atomicfile"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/doctor"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

type doctorOptions struct {
	ops.DoctorOptions
	bundle string
}

func newDoctorCommand(a *app) *cobra.Command {
	var opts doctorOptions
	cmd := a.newCommand(commandSpec{
		Use:   "doctor",
		Short: "Say what is wrong with a cluster, why, and what to do next",
		Long: `Read the cloud, the console logs, Talos, etcd and Kubernetes, and name the root
causes of what is wrong. Nothing is changed. The exit code is 1 with findings.

The cluster is that of cluster.yaml, or else the current context's. For one built
elsewhere, the kubeconfig, the cloud login and --talosconfig are each optional.
What cannot be examined without them is listed as such.`,
		Example: a.examples("doctor", "# An archive without secrets, for a bug report", "doctor --bundle doctor.tar.gz",
			"# A cluster built elsewhere", "doctor --context shop --talosconfig ./talosconfig"),
		Flags:   targetFlags | outputFlag,
		Timeout: readTimeout,
		Check:   opts.check,
		Open: func(s ops.Selector, ctx context.Context) (*ops.Cluster, error) {
			return s.ForDiagnosis(ctx, opts.NamesMachines())
		},
		OnCluster: func(ctx context.Context, c *ops.Cluster) error {
			report, err := c.Doctor(ctx, opts.DoctorOptions)
			if err != nil {
				return err
			}
			if err := a.print(report, func(w *page) { w.println(report) }); err != nil {
				return err
			}
			if opts.Collect {
				archive, err := report.Bundle()
				if err == nil {
					err = atomicfile.Write(opts.bundle, archive)
				}
				if err != nil {
					return fmt.Errorf("writing the bundle: %w", err)
				}
				a.report.Notice("Wrote %s. It holds names and addresses, so look through it before you share it.", opts.bundle)
			}
			if n := len(report.Findings); n > 0 {
				return problem.WithCode(api.ErrorUnhealthy, fmt.Errorf("%s has %s", report.Cluster, problem.Count(n, "finding")))
			}
			if len(report.Examined) == 0 {
				return problem.New("nothing of %s could be examined", report.Cluster).Next("Give a kubeconfig, a cloud login or --talosconfig that works.")
			}
			return nil
		},
	})
	flags := cmd.Flags()
	flags.StringVar(&opts.bundle, "bundle", "", "also write the findings and logs, without secrets, to this new .tar.gz file")
	flags.DurationVar(&opts.Timeout, "probe-timeout", doctor.DefaultTimeout, "how long each node and API gets to answer")
	flags.StringVar(&opts.Talosconfig.Path, "talosconfig", "", "for a cluster built elsewhere: its talosconfig")
	flags.StringVar(&opts.Talosconfig.Context, "talos-context", "", "the context in --talosconfig (default: its current one)")
	flags.StringSliceVar(&opts.Talosconfig.Endpoints, "endpoints", nil, "the Talos API's addresses (default: those in --talosconfig)")
	flags.StringSliceVar(&opts.Nodes, "nodes", nil, "for a cluster built elsewhere: servers to examine besides its Nodes, by name, ID or address")
	return cmd
}

func (o *doctorOptions) check() error {
	if o.Timeout <= 0 {
		return problem.Usage("--probe-timeout %s leaves no time for an answer", o.Timeout).Next("Give a duration such as 20s.")
	}
	if o.Talosconfig.Path == "" && (o.Talosconfig.Context != "" || len(o.Talosconfig.Endpoints) > 0) {
		return problem.Usage("--talos-context and --endpoints have no effect without --talosconfig").Next("Add it, or leave them out.")
	}
	o.Collect = o.bundle != ""
	if !o.Collect {
		return nil
	}
	if _, err := os.Lstat(o.bundle); err == nil {
		return problem.Usage("--bundle: %s exists", o.bundle).Next("Name a new file.")
	}
	if folder, err := os.Stat(filepath.Dir(o.bundle)); err != nil || !folder.IsDir() {
		return problem.Usage("--bundle: there is no folder %s", filepath.Dir(o.bundle)).Next("Make it, or name another.")
	}
	return nil
}
