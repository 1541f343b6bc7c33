package cli

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// commandSpec declares a command. Its constructor adds the flags that are the command's own.
type commandSpec struct {
	Use, Short, Long, Example string
	// Args defaults to none.
	Args  cobra.PositionalArgs
	Flags flagSet
	// Timeout is the default of --timeout, which bounds the context. Without one, there is no such flag.
	Timeout time.Duration

	// Check refuses bad flags before a cluster is chosen.
	Check func() error
	// Open is the rule that chooses the cluster for OnCluster. It defaults to that of the file.
	Open      func(ops.Selector, context.Context) (*ops.Cluster, error)
	OnCluster func(context.Context, *ops.Cluster) error
	// Run takes the place of OnCluster if the command needs no cluster, or opens one itself.
	Run func(context.Context) error
}

const (
	// readTimeout suits a command that only reads.
	readTimeout = 5 * time.Minute
	// noTimeout gives a command a --timeout that is off by default.
	noTimeout time.Duration = -1
)

func (a *app) newCommand(spec commandSpec) *cobra.Command {
	cmd := &cobra.Command{Use: spec.Use, Short: spec.Short, Long: spec.Long, Example: spec.Example, Args: spec.Args}
	if cmd.Args == nil {
		cmd.Args = cobra.NoArgs
	}
	if spec.Open == nil {
		spec.Open = ops.Selector.File
	}
	a.addFlags(cmd, spec.Flags)
	if spec.Timeout != 0 {
		cmd.Flags().DurationVar(&spec.Timeout, "timeout", max(spec.Timeout, 0), "give up after this long, such as 90s or 20m; 0 means no timeout")
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return withTimeout(cmd.Context(), spec.Timeout, func(ctx context.Context) error { return a.runCommand(ctx, spec) })
	}
	return cmd
}

// newGroup makes cmd the parent of other commands.
func newGroup(cmd *cobra.Command, children ...*cobra.Command) *cobra.Command {
	cmd.AddCommand(children...)
	return cmd
}

func (a *app) runCommand(ctx context.Context, spec commandSpec) error {
	if spec.Check != nil {
		if err := spec.Check(); err != nil {
			return err
		}
	}
	if spec.Run != nil {
		return spec.Run(ctx)
	}
	c, err := spec.Open(a.selector(ctx), ctx)
	if err != nil {
		return err
	}
	return spec.OnCluster(ctx, c)
}

func checkTimeout(timeout time.Duration) error {
	if timeout < 0 {
		return problem.Usage("--timeout %s is negative", timeout).Next("Give a duration such as 20m, or 0 for no timeout.")
	}
	return nil
}

// withTimeout calls run with a context that the timeout bounds, unless that is zero.
func withTimeout(ctx context.Context, timeout time.Duration, run func(context.Context) error) error {
	if err := checkTimeout(timeout); err != nil {
		return err
	}
	if timeout == 0 {
		return run(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := run(ctx)
	if err == nil || !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return err
	}
	// Go's own wording of a deadline adds nothing.
	telling := slices.DeleteFunc(problem.Split(err), func(part error) bool { return part.Error() == ctx.Err().Error() })
	return errors.Join(append(telling,
		problem.WithCode(api.ErrorTimedOut, problem.New("gave up after %s", timeout).Next("Run the command again, with a longer --timeout if need be.")))...)
}

// selector returns what the running command's flags say of which cluster is meant.
func (a *app) selector(ctx context.Context) ops.Selector {
	selector := ops.Selector{
		Options:   api.Options{Cloud: a.osCloud, StateDir: a.stateDir, Progress: a.report, Log: a.log},
		Secrets:   a.secrets,
		Filename:  a.filename,
		FileNamed: a.flags.Changed("filename"),
		// A bundle can hide only the secrets that are known.
		Lenient: appliesNothing(strings.TrimPrefix(a.running.CommandPath(), a.name+" ")) && !a.flags.Changed("bundle"),
	}
	if a.interactive {
		selector.Options.Password = func(label string) (string, error) { return a.password(ctx, label) }
	}
	if a.kubectl != nil {
		selector.Kubectl, selector.Context = a.kubectl, *a.kubectl.Context
		selector.ContextNamed = slices.ContainsFunc([]string{"context", "kubeconfig", "server", "cluster"}, a.flags.Changed)
		selector.ServerNamed = a.flags.Changed("server")
	}
	return selector
}

// appliesNothing reports whether a command uses neither values nor patches.
// Such a command runs despite their faults, and without their secrets.
func appliesNothing(command string) bool {
	return slices.Contains([]string{
		"adopt", "down", "list", "stop", "start", "status", "doctor", "kubeconfig", "talosconfig", "env", "etcd snapshot", "node console", "ccm status",
		"image upload", "image list", "image prune", "verify", "verify-nodes", "verify-lb", "verify-volume",
	}, command)
}
