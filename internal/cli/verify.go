package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
)

type verifyOptions struct {
	// proofs names the proofs to run, in order.
	proofs      []string
	timeout     time.Duration
	junit       string
	annotations []string
	balancer    verify.LoadBalancerOptions
	volume      verify.VolumeOptions
	repair      repairOptions
}

func newVerifyCommand(a *app) *cobra.Command {
	opts := &verifyOptions{proofs: []string{verify.NodesCheck, verify.LoadBalancerCheck, verify.VolumeCheck}}
	cmd := opts.command(a, &cobra.Command{
		Use:   "verify",
		Short: "Run every proof of the cloud integration",
		Long: `Run verify-nodes, and then verify-lb and verify-volume side by side. The exit code
is 0 only if each proof passed or does not apply to this cloud.`,
		Example: a.examples(
			"# Prove the cluster of the current context", "verify",
			"# In CI, with a report", "verify --context staging --junit proofs.xml"),
	})
	opts.addBalancerFlags(cmd)
	opts.addVolumeFlags(cmd)
	opts.addPodFlags(cmd)
	return cmd
}

func newVerifyNodesCommand(a *app) *cobra.Command {
	opts := &verifyOptions{proofs: []string{verify.NodesCheck}}
	cmd := opts.command(a, &cobra.Command{
		Use:   "verify-nodes",
		Short: "Compare each node's ProviderID with Nova",
		Long: `Prove that every node is Ready, was initialised by the cloud controller manager,
and has the ProviderID of the server that it runs on.

--repair mends nodes that joined without the external cloud provider. It patches
their live Talos config, which restarts the kubelet but not the machine, and has
the cloud controller manager initialise them, one at a time.`,
		Example: a.examples(
			"# Show each node beside its server", "verify-nodes -o wide",
			"# Mend a cluster that was built without the patch", "verify-nodes --repair --talosconfig talosconfig"),
	})
	opts.repair.addFlags(a, cmd)
	return cmd
}

func newVerifyLBCommand(a *app) *cobra.Command {
	opts := &verifyOptions{proofs: []string{verify.LoadBalancerCheck}}
	cmd := opts.command(a, &cobra.Command{
		Use:   "verify-lb",
		Short: "Send requests through a new Octavia load balancer",
		Long: `Make a namespace with a small backend and a Service of type LoadBalancer, send
requests to its address, and remove it all again, also on failure and on Ctrl-C.
It takes one load balancer and one floating IP for the time of the run.

If the cloud has no Octavia, or load balancing is turned off in the cloud
controller manager, the outcome is "not applicable" and the exit code 0.`,
		Example: a.examples(
			"# Prove the cluster of the current context", "verify-lb",
			"# Without a floating IP, from a machine on the nodes' network", "verify-lb --internal",
			"# With an Octavia flavor, and left in place", "verify-lb --annotation loadbalancer.openstack.org/flavor-id=ID --keep"),
	})
	opts.addBalancerFlags(cmd)
	opts.addPodFlags(cmd)
	return cmd
}

func newVerifyVolumeCommand(a *app) *cobra.Command {
	opts := &verifyOptions{proofs: []string{verify.VolumeCheck}}
	cmd := opts.command(a, &cobra.Command{
		Use:   "verify-volume",
		Short: "Carry data from one pod to another on a new Cinder volume",
		Long: `Claim a volume, write a nonce to it in one pod, and read it back in a second, on
another node if there is one. Find the volume in Cinder, remove it all again, also
on failure and on Ctrl-C, and see the volume go.

If the cluster has no Cinder CSI driver, the outcome is "not applicable" and the
exit code 0.`,
		Example: a.examples(
			"# Prove the cluster of the current context", "verify-volume",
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
	// Not the shared flag: a proof that runs out of time must still name the cause and clean up.
	cmd.Flags().DurationVar(&o.timeout, "timeout", verify.DefaultTimeout, "how long each proof waits for what may still mend itself; 0 sets no limit")
	cmd.Flags().StringVar(&o.junit, "junit", "", "also write the results to this file, as JUnit XML")
	return cmd
}

func (o *verifyOptions) addBalancerFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&o.annotations, "annotation", nil, "an annotation for the test Service, as KEY=VALUE; may be repeated")
	flags.BoolVar(&o.balancer.Internal, "internal", false, "ask for a load balancer without a floating IP")
	flags.StringVar(&o.balancer.ExternalTrafficPolicy, "external-traffic-policy", "Cluster", "the test Service's policy: Cluster or Local")
	_ = cmd.RegisterFlagCompletionFunc("external-traffic-policy",
		cobra.FixedCompletions([]string{"Cluster", "Local"}, cobra.ShellCompDirectiveNoFileComp))
}

func (o *verifyOptions) addVolumeFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.volume.StorageClass, "storage-class", "", "the test volume's class; by default the cluster's default, or else another of Cinder's")
	cmd.Flags().IntVar(&o.volume.GiB, "volume-size", 0, "the test volume's size in GiB; by default 1, or the least that its type takes")
}

func (o *verifyOptions) addPodFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.balancer.Image, "image", verify.BackendImage, "the test pods' image, for a mirror")
	cmd.Flags().BoolVar(&o.balancer.Keep, "keep", false, "leave the test namespace in place, with what it holds in the cloud")
}

// check completes the options, and refuses bad ones before anything is contacted.
func (o *verifyOptions) check() error {
	if o.timeout < 0 {
		return problem.Usage("--timeout %s is negative", o.timeout).Next("Give a duration such as 20m, or 0 for no limit.")
	}
	const noLimit = 365 * 24 * time.Hour
	o.timeout = cmp.Or(o.timeout, noLimit)
	o.balancer.Timeout, o.balancer.Annotations = o.timeout, map[string]string{}
	for _, annotation := range o.annotations {
		key, value, ok := strings.Cut(annotation, "=")
		if !ok {
			return problem.Usage("--annotation %q has no value", annotation).Next("Write it as KEY=VALUE.")
		}
		if earlier, seen := o.balancer.Annotations[key]; seen && earlier != value {
			return problem.Usage("--annotation gives %q two values", key).Next("Keep one of them.")
		}
		o.balancer.Annotations[key] = value
	}
	if err := o.balancer.Validate(); err != nil {
		return err
	}
	o.volume.Timeout, o.volume.Image, o.volume.Keep = o.timeout, o.balancer.Image, o.balancer.Keep
	return o.volume.Validate()
}

func runVerify(ctx context.Context, a *app, opts *verifyOptions) error {
	// A report that cannot be written should not come to light after a long proof,
	// and an earlier run's should not stand for one that is killed.
	if err := writeJUnit(opts.junit, opts.notRun(errors.New("the run did not finish"))); err != nil {
		return problem.Usage("--junit: %w", err).Next("Name a file in a folder that exists and can be written to.")
	}
	results, err := runProofs(ctx, a, opts)
	err = errors.Join(err, verify.Errs(results...))
	if results == nil {
		// A person reads the error. A program still gets its document.
		if results = opts.notRun(err); !a.output.structured() {
			return errors.Join(err, writeJUnit(opts.junit, results))
		}
	}
	report := struct {
		Proofs []verify.Result `json:"proofs"`
	}{results}
	return errors.Join(err,
		a.print(report, func(w io.Writer, wide bool) { printProofs(w, results, wide) }),
		writeJUnit(opts.junit, results))
}

// runProofs returns no results if an error kept it from starting any.
func runProofs(ctx context.Context, a *app, opts *verifyOptions) ([]verify.Result, error) {
	cluster, err := a.selector(ctx).Running(ctx)
	if err != nil {
		return nil, err
	}
	target := cluster.Target
	if _, err := target.Cloud(ctx); err != nil {
		return nil, err
	}
	var results []verify.Result
	var repairErr error
	if slices.Contains(opts.proofs, verify.NodesCheck) {
		nodes := verify.NodesOptions{Wait: opts.timeout}
		if cluster.Spec != nil {
			if nodes.Expect, err = cluster.ExpectedNodes(ctx); err != nil {
				return nil, err
			}
		}
		if opts.repair.enabled {
			var prove bool
			if prove, repairErr = runRepair(ctx, a, target, opts.repair, nodes); !prove {
				return nil, repairErr
			}
			if repairErr != nil {
				nodes.Wait = 0 // One look shows where the failed repair left things.
			}
		}
		results = append(results, verify.Nodes(ctx, target, nodes))
	}
	switch balances, stores := slices.Contains(opts.proofs, verify.LoadBalancerCheck), slices.Contains(opts.proofs, verify.VolumeCheck); {
	case balances && stores:
		balancer, volume := verify.Both(ctx, target, opts.balancer, opts.volume)
		results = append(results, balancer, volume)
	case balances:
		results = append(results, verify.LoadBalancer(ctx, target, opts.balancer))
	case stores:
		results = append(results, verify.Volume(ctx, target, opts.volume))
	}
	return results, repairErr
}

func (o *verifyOptions) notRun(err error) []verify.Result {
	var results []verify.Result
	for _, name := range o.proofs {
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
