package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/siderolabs/gen/xslices"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/repair"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

type verifyOptions struct {
	ops.VerifyOptions
	timeout     time.Duration
	junit       string
	annotations []string
	repair      bool
	repairing   ops.RepairOptions
}

func newVerifyCommand(a *app) *cobra.Command {
	return newCheckCommand(a, ops.AllChecks(), commandSpec{
		Use:   "verify",
		Short: "Run every check of the cloud integration",
		Long: `Run verify-nodes, and then verify-lb and verify-volume side by side. The exit code
is 0 only if each check passed or does not apply to this cloud.`,
		Example: a.examples(
			"# Check the cluster of the current context", "verify",
			"# In CI, with a report", "verify --context staging --junit checks.xml"),
	})
}

func newVerifyNodesCommand(a *app) *cobra.Command {
	return newCheckCommand(a, []string{api.NodesCheck}, commandSpec{
		Use:   "verify-nodes",
		Short: "Compare each node's ProviderID with Nova",
		Long: `Check that every node is Ready, was initialised by the cloud controller manager,
and has the ProviderID of the server that it runs on.

--repair fixes nodes that joined without the external cloud provider. It patches
their live Talos config, which restarts the kubelet but not the machine, and has
the cloud controller manager initialise them, one at a time.`,
		Example: a.examples(
			"# Show each node beside its server", "verify-nodes -o wide",
			"# Repair a cluster that was built without the patch", "verify-nodes --repair --talosconfig talosconfig"),
	})
}

func newVerifyLBCommand(a *app) *cobra.Command {
	return newCheckCommand(a, []string{api.LoadBalancerCheck}, commandSpec{
		Use:   "verify-lb",
		Short: "Send requests through a new Octavia load balancer",
		Long: `Make a namespace with a small backend and a Service of type LoadBalancer, send
requests to its address, and remove it all again, also on failure and on Ctrl-C.
It takes one load balancer and one floating IP for the time of the run.

If the cloud has no Octavia, or load balancing is turned off in the cloud
controller manager, the outcome is "not applicable" and the exit code 0.`,
		Example: a.examples(
			"# Check the cluster of the current context", "verify-lb",
			"# Without a floating IP, from a machine on the nodes' network", "verify-lb --internal",
			"# With an Octavia flavor, and left in place", "verify-lb --annotation loadbalancer.openstack.org/flavor-id=ID --keep"),
	})
}

func newVerifyVolumeCommand(a *app) *cobra.Command {
	return newCheckCommand(a, []string{api.VolumeCheck}, commandSpec{
		Use:   "verify-volume",
		Short: "Carry data from one pod to another on a new Cinder volume",
		Long: `Claim a volume, write a nonce to it in one pod, and read it back in a second, on
another node if there is one. Find the volume in Cinder, remove it all again, also
on failure and on Ctrl-C, and see the volume go.

If the cluster has no Cinder CSI driver, the outcome is "not applicable" and the
exit code 0.`,
		Example: a.examples(
			"# Check the cluster of the current context", "verify-volume",
			"# Another class, whose volumes have a least size", "verify-volume --storage-class cinder-ssd --volume-size 10"),
	})
}

// newCheckCommand completes a command that runs these checks, and gives it the flags of each.
func newCheckCommand(a *app, checks []string, spec commandSpec) *cobra.Command {
	o := &verifyOptions{VerifyOptions: ops.VerifyOptions{Checks: checks}}
	spec.Flags = targetFlags | outputFlag
	spec.Check = func() error { return errors.Join(o.check(), o.checkRepair(a.flags)) }
	spec.Run = func(ctx context.Context) error { return runVerify(ctx, a, o) }
	cmd := a.newCommand(spec)
	flags := cmd.Flags()
	// Not the shared flag: a check that runs out of time must still name the cause and clean up.
	flags.DurationVar(&o.timeout, "timeout", verify.DefaultTimeout, "how long each check waits for what may still recover; 0 means no timeout")
	flags.StringVar(&o.junit, "junit", "", "also write the results to this file, as JUnit XML")
	if slices.Equal(checks, []string{api.NodesCheck}) {
		a.addFlags(cmd, yesFlag)
		o.addRepairFlags(flags)
		return cmd
	}
	flags.StringVar(&o.LoadBalancer.Image, "image", verify.BackendImage, "the test pods' image, for a mirror")
	flags.BoolVar(&o.LoadBalancer.Keep, "keep", false, "leave the test namespace in place, with what it holds in the cloud")
	if slices.Contains(checks, api.LoadBalancerCheck) {
		flags.StringArrayVar(&o.annotations, "annotation", nil, "an annotation for the test Service, as KEY=VALUE; may be repeated")
		flags.BoolVar(&o.LoadBalancer.Internal, "internal", false, "ask for a load balancer without a floating IP")
		flags.StringVar(&o.LoadBalancer.ExternalTrafficPolicy, "external-traffic-policy", "Cluster", "the test Service's policy: Cluster or Local")
		completeFlag(cmd, "external-traffic-policy", "Cluster", "Local")
	}
	if slices.Contains(checks, api.VolumeCheck) {
		flags.StringVar(&o.Volume.StorageClass, "storage-class", "", "the test volume's class; by default the cluster's default, or else another of Cinder's")
		flags.IntVar(&o.Volume.GiB, "volume-size", 0, "the test volume's size in GiB; by default 1, or the least that its type takes")
	}
	return cmd
}

// check completes the options, and refuses bad ones before anything is contacted.
func (o *verifyOptions) check() error {
	if err := checkTimeout(o.timeout); err != nil {
		return err
	}
	const forever = 365 * 24 * time.Hour
	o.timeout = cmp.Or(o.timeout, forever)
	o.Nodes.Wait, o.LoadBalancer.Timeout = o.timeout, o.timeout
	o.LoadBalancer.Annotations = map[string]string{}
	for _, annotation := range o.annotations {
		key, value, ok := strings.Cut(annotation, "=")
		if !ok {
			return problem.Usage("--annotation %q has no value", annotation).Next("Write it as KEY=VALUE.")
		}
		if earlier, seen := o.LoadBalancer.Annotations[key]; seen && earlier != value {
			return problem.Usage("--annotation gives %q two values", key).Next("Keep one of them.")
		}
		o.LoadBalancer.Annotations[key] = value
	}
	if err := o.LoadBalancer.Validate(); err != nil {
		return err
	}
	o.Volume.Timeout, o.Volume.Image, o.Volume.Keep = o.timeout, o.LoadBalancer.Image, o.LoadBalancer.Keep
	return o.Volume.Validate()
}

func runVerify(ctx context.Context, a *app, opts *verifyOptions) error {
	// A report that cannot be written should not come to light after a long check,
	// and an earlier run's should not stand for one that is killed.
	if err := writeJUnit(opts.junit, opts.notRun(errors.New("the run did not finish"))); err != nil {
		return problem.Usage("--junit: %w", err).Next("Name a file in a folder that exists and can be written to.")
	}
	results, err := verifyCluster(ctx, a, opts)
	if results == nil {
		// A person reads the error. A program still gets its document.
		results = opts.notRun(err)
		if !a.output.structured() {
			return errors.Join(err, writeJUnit(opts.junit, results))
		}
	}
	report := struct {
		Proofs []api.CheckResult `json:"proofs"`
	}{results}
	return errors.Join(err,
		a.print(report, func(w *page) { printChecks(w, results) }),
		writeJUnit(opts.junit, results))
}

// verifyCluster returns no results if an error kept it from starting any check.
func verifyCluster(ctx context.Context, a *app, opts *verifyOptions) ([]api.CheckResult, error) {
	c, err := a.selector(ctx).Running(ctx)
	if err != nil {
		return nil, err
	}
	if opts.repair {
		opts.Repair = &opts.repairing
		opts.Repair.Approve = func(plan *repair.Plan) error { return a.approveRepair(ctx, plan) }
	}
	return c.Verify(ctx, opts.VerifyOptions)
}

func (o *verifyOptions) notRun(err error) []api.CheckResult {
	return xslices.Map(o.Checks, func(name string) api.CheckResult { return verify.Stopped(name, err) })
}

func writeJUnit(path string, results []api.CheckResult) error {
	if path == "" {
		return nil
	}
	var document bytes.Buffer
	if err := verify.WriteJUnit(&document, results); err != nil {
		return err
	}
	if err := os.WriteFile(path, document.Bytes(), 0o644); err != nil {
		return fmt.Errorf("writing the JUnit report: %w", err)
	}
	return nil
}

func (o *verifyOptions) addRepairFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&o.repair, "repair", false, "fix nodes that joined without the external cloud provider")
	flags.StringVar(&o.repairing.Talosconfig.Path, "talosconfig", "", "for --repair: the talosconfig (default: $TALOSCONFIG, else ~/.talos/config)")
	flags.StringVar(&o.repairing.Talosconfig.Context, "talos-context", "", "for --repair: the talosconfig's context (default: its current one)")
	flags.StringSliceVar(&o.repairing.Talosconfig.Endpoints, "endpoints", nil, "for --repair: the Talos API's addresses (default: the talosconfig's)")
	flags.StringSliceVar(&o.repairing.Nodes, "nodes", nil, "for --repair: fix only these nodes, by name or address")
}

func (o *verifyOptions) checkRepair(flags *pflag.FlagSet) error {
	for _, name := range []string{"talosconfig", "talos-context", "endpoints", "nodes"} {
		if !o.repair && flags.Changed(name) {
			return problem.Usage("--%s has no effect without --repair", name).Next("Add --repair, or leave it out.")
		}
	}
	return nil
}

// approveRepair shows the steps of a repair, and asks.
func (a *app) approveRepair(ctx context.Context, plan *repair.Plan) error {
	if a.output.structured() {
		for _, step := range plan.Steps {
			a.report.Notice("To repair %s at %s: %s", step.Node, step.Address, step.Action())
		}
	} else if err := a.print(nil, func(w *page) { printRepair(w, plan.Steps) }); err != nil {
		return err
	}
	if plan.Refused != nil {
		a.report.Warn("%d more cannot be repaired. The reasons follow at the end.", len(problem.Split(plan.Refused)))
	}
	return a.confirm(ctx, "Repair these nodes, one at a time? No machine reboots and no pod is evicted.")
}

func printRepair(w *page, steps []repair.Step) {
	w.println("NODE\tADDRESS\tSERVER-ID\tREPAIR")
	for _, step := range steps {
		w.printf("%s\t%s\t%s\t%s\n", step.Node, step.Address, step.ServerID, step.Action())
	}
	w.println()
}

// printChecks writes the evidence and the outcomes as tables for a.print. It
// leaves causes and next steps to Result.Err, so that each is told once.
func printChecks(w *page, results []api.CheckResult) {
	for _, result := range results {
		if len(result.Nodes) > 0 {
			row := w.table("NODE\tREADY\tPROVIDER-ID\tRESULT", "SERVER\tSERVER-ID\tSERVER-STATUS\tADDRESS\tZONE", "<none>")
			for _, node := range result.Nodes {
				row(node.Name, strconv.FormatBool(node.Ready), node.ProviderID, cmp.Or(string(node.Code), "ok"),
					node.ServerName, node.ServerID, node.ServerStatus, node.Address, node.Zone)
			}
			w.println()
		}
		if lb := result.LoadBalancer; lb != nil && lb.ID != "" {
			row := w.table("LOAD-BALANCER\tADDRESS\tANSWERS\tREMOVED", "PROVIDER\tNODE-PORT\tNAMESPACE", "<none>")
			row(lb.ID, lb.Address, strconv.Itoa(lb.Requests), strconv.FormatBool(lb.Removed), lb.Provider, strconv.Itoa(lb.NodePort), lb.Namespace)
			w.println()
		}
		if v := result.Volume; v != nil && v.ID != "" {
			row := w.table("VOLUME\tCLASS\tREAD-BACK\tREMOVED", "TYPE\tZONE\tWRITTEN-ON\tREAD-ON\tNAMESPACE", "<none>")
			row(v.ID, v.StorageClass, strconv.FormatBool(v.ReadBack), strconv.FormatBool(v.Removed), v.Type, v.Zone, v.WrittenOn, v.ReadOn, v.Namespace)
			w.println()
		}
	}
	words := map[api.Outcome]string{api.CheckNotApplicable: "not applicable", api.CheckNotRun: "not run"}
	row := w.table("CHECK\tOUTCOME\tSUMMARY", "TIME", "<none>")
	for _, result := range results {
		row(result.Name, cmp.Or(words[result.Outcome], string(result.Outcome)), result.Summary, fmt.Sprintf("%.1fs", result.Seconds))
	}
}
