// Package controller is the program openstack-talos-controller. It runs the parts that a cluster's settings turn on.
package controller

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/openstack-talos/openstack-talos/internal/base/buildinfo"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

const program = "openstack-talos-controller"

// options are the program's flags.
type options struct {
	kubeconfig, context           string
	metricsAddress, healthAddress string
	talosEndpoints                []string
	featureGates                  string
	verbose, version              bool
}

func parse(args []string) (o options, err error) {
	flags := pflag.NewFlagSet(program, pflag.ContinueOnError)
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "the cluster's kubeconfig (default: KUBECONFIG, ~/.kube/config, or the pod's account)")
	flags.StringVar(&o.context, "context", "", "the kubeconfig's context (default: its current one)")
	flags.StringVar(&o.metricsAddress, "metrics-address", "0", "HOST:PORT for Prometheus metrics, or 0 for none")
	flags.StringVar(&o.healthAddress, "health-address", "0", "HOST:PORT for /healthz and /readyz, or 0 for none")
	flags.StringSliceVar(&o.talosEndpoints, "talos-endpoints", nil, "addresses of the Talos API, for backups from outside the nodes' network")
	flags.StringVar(&o.featureGates, "feature-gates", "", "Karpenter's feature gates, such as StaticCapacity=true")
	flags.BoolVarP(&o.verbose, "verbose", "v", false, "log each decision and each request to OpenStack")
	flags.BoolVar(&o.version, "version", false, "print the version")
	flags.Usage = func() {
		fmt.Printf("%s scales, heals and backs up a cluster, with the settings that `up` has stored there.\n\nFlags:\n%s", program, flags.FlagUsages())
	}
	if err = flags.Parse(args); err == nil && flags.NArg() > 0 {
		err = fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	if err != nil {
		return o, problem.Usage("%w", err).Next("Run `%s --help`.", program)
	}
	return o, nil
}

// Main runs the program until a signal ends it, and returns its exit code.
func Main(args []string) int {
	err := start(args)
	if errors.Is(err, errRestart) {
		err = restart()
	}
	if err == nil || errors.Is(err, pflag.ErrHelp) {
		return 0
	}
	fmt.Fprintln(os.Stderr, "error:", err)
	if problem.IsUsage(err) {
		return 2
	}
	return 1
}

func start(args []string) error {
	o, err := parse(args)
	if err != nil {
		return err
	}
	if o.version {
		fmt.Println(program, buildinfo.Version())
		return nil
	}
	// Most of the heap is a cache that lasts, and Go would by default keep as much again for garbage.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(30)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	err = run(ctx, o, newLogger(o.verbose))
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// newLogger also takes over the logs of the Kubernetes libraries. Their highest levels, which would print Secrets, stay off.
func newLogger(verbose bool) *slog.Logger {
	level := slog.LevelInfo
	if verbose {
		level = slog.LevelDebug
	}
	logger := slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	log.SetLogger(logr.FromSlogHandler(logger.Handler()))
	klog.SetSlogLogger(logger)
	return logger
}

// restart replaces the process, as a manager can neither stop a controller nor register its metrics twice.
func restart() error {
	path, err := os.Executable()
	if err != nil {
		return err
	}
	return syscall.Exec(path, os.Args, os.Environ())
}
