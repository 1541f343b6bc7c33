package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/repair"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
	"github.com/openstack-talos/openstack-talos/internal/ops"
)

type verifyOptions struct {
	ops.VerifyOptions
	timeout     time.Duration
	junit       string
	annotations []string
	repair      repairOptions
}

func newVerifyOptions(checks ...string) *verifyOptions {
	return &verifyOptions{VerifyOptions: ops.VerifyOptions{Checks: checks}}
}

func newVerifyCommand(a *app) *cobra.Command {
	opts := newVerifyOptions(ops.AllChecks()...)
	cmd := opts.command(a, &cobra.Command{
		Use:   "verify",
		Short: "Run every check of the cloud integration",
		Long: `Run verify-nodes, and then verify-lb and verify-volume side by side. The exit code
is 0 only if each check passed or does not apply to this cloud.`,
		Example: a.examples(
			"# Check the cluster of the current context", "verify",
			"# In CI, with a report", "verify --context staging --junit checks.xml"),
	})
	opts.addBalancerFlags(cmd)
	opts.addVolumeFlags(cmd)
	opts.addPodFlags(cmd)
	return cmd
}

func newVerifyNodesCommand(a *app) *cobra.Command {
	opts := newVerifyOptions(verify.NodesCheck)
	cmd := opts.command(a, &cobra.Command{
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
	opts.repair.addFlags(a, cmd)
	return cmd
}

func newVerifyLBCommand(a *app) *cobra.Command {
	opts := newVerifyOptions(verify.LoadBalancerCheck)
	cmd := opts.command(a, &cobra.Command{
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
	opts.addBalancerFlags(cmd)
	opts.addPodFlags(cmd)
	return cmd
}

func newVerifyVolumeCommand(a *app) *cobra.Command {
	opts := newVerifyOptions(verify.VolumeCheck)
	cmd := opts.command(a, &cobra.Command{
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
	opts.addVolumeFlags(cmd)
	opts.addPodFlags(cmd)
	return cmd
}

// command gives cmd what all these commands share.
func (o *verifyOptions) command(a *app, cmd *cobra.Command) *cobra.Command {
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := errors.Join(o.check(), o.repair.check(cmd)); err != nil {
			return err
		}
		return runVerify(cmd.Context(), a, o)
	}
	a.addTargetFlags(cmd)
	a.addOutputFlag(cmd)
	// Not the shared flag: a check that runs out of time must still name the cause and clean up.
	cmd.Flags().DurationVar(&o.timeout, "timeout", verify.DefaultTimeout,
		"how long each check waits for what may still recover; 0 means no timeout")
	cmd.Flags().StringVar(&o.junit, "junit", "", "also write the results to this file, as JUnit XML")
	return cmd
}

func (o *verifyOptions) addBalancerFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&o.annotations, "annotation", nil, "an annotation for the test Service, as KEY=VALUE; may be repeated")
	flags.BoolVar(&o.LoadBalancer.Internal, "internal", false, "ask for a load balancer without a floating IP")
	flags.StringVar(&o.LoadBalancer.ExternalTrafficPolicy, "external-traffic-policy", "Cluster", "the test Service's policy: Cluster or Local")
	_ = cmd.RegisterFlagCompletionFunc("external-traffic-policy",
		cobra.FixedCompletions([]string{"Cluster", "Local"}, cobra.ShellCompDirectiveNoFileComp))
}

func (o *verifyOptions) addVolumeFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.Volume.StorageClass, "storage-class", "",
		"the test volume's class; by default the cluster's default, or else another of Cinder's")
	cmd.Flags().IntVar(&o.Volume.GiB, "volume-size", 0, "the test volume's size in GiB; by default 1, or the least that its type takes")
}

func (o *verifyOptions) addPodFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.LoadBalancer.Image, "image", verify.BackendImage, "the test pods' image, for a mirror")
	cmd.Flags().BoolVar(&o.LoadBalancer.Keep, "keep", false, "leave the test namespace in place, with what it holds in the cloud")
}

// check completes the options, and refuses bad ones before anything is contacted.
func (o *verifyOptions) check() error {
	if o.timeout < 0 {
		return problem.Usage("--timeout %s is negative", o.timeout).Next("Give a duration such as 20m, or 0 for no timeout.")
	}
	const noTimeout = 365 * 24 * time.Hour
	o.timeout = cmp.Or(o.timeout, noTimeout)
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
		Proofs []verify.Result `json:"proofs"`
	}{results}
	return errors.Join(err,
		a.print(report, func(w io.Writer, wide bool) { printChecks(w, results, wide) }),
		writeJUnit(opts.junit, results))
}

// verifyCluster returns no results if an error kept it from starting any check.
func verifyCluster(ctx context.Context, a *app, opts *verifyOptions) ([]verify.Result, error) {
	c, err := a.selector(ctx).Running(ctx)
	if err != nil {
		return nil, err
	}
	if opts.repair.enabled {
		opts.Repair = &opts.repair.RepairOptions
		opts.Repair.Approve = func(plan *repair.Plan) error { return a.approveRepair(ctx, plan) }
	}
	return c.Verify(ctx, opts.VerifyOptions)
}

func (o *verifyOptions) notRun(err error) []verify.Result {
	var results []verify.Result
	for _, name := range o.Checks {
		results = append(results, verify.Stopped(name, err))
	}
	return results
}

func writeJUnit(path string, results []verify.Result) error {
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
