package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/process"
	"github.com/openstack-talos/openstack-talos/hack/lab/realtalos"
)

func runCommand() *cobra.Command {
	opts := lab.Options{Progress: os.Stderr}
	cmd := &cobra.Command{
		Use: "run [flags] -- COMMAND [ARG...]", Short: "Start a lab, run a command in it, and exit as the command did",
		Example: "  lab run -- bash", Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return run(cmd.Context(), opts, args) },
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&opts.Cloud, "cloud", lab.Simulated, "simulated or openstack")
	flags.StringVar(&opts.Shape, "shape", "", "shapes of the simulated cloud, separated by commas (see: lab shapes)")
	flags.StringVar(&opts.Nodes, "nodes", lab.StandIn, "stand-in, or talos for real Talos in QEMU")
	flags.StringVar(&opts.TalosImage, "talos-image", "", "a raw disk image of a Talos release, which real nodes boot in place of the lab's own")
	flags.BoolVar(&opts.NoKubernetes, "no-kubernetes", false, "run only the cloud, the Talos stand-ins and the forwarders")
	flags.BoolVar(&opts.OwnMembers, "own-members", true, "give each control plane its own etcd member and API server; false shares one of each, which is lighter")
	flags.BoolVar(&opts.S3, "s3", false, "start an S3 server too, and set the AWS_* variables for it")
	flags.StringVar(&opts.LogDir, "log-dir", "", "keep the logs here, also on success")
	return cmd
}

func run(ctx context.Context, opts lab.Options, args []string) (err error) {
	if opts.Nodes == lab.Talos && !realtalos.Apart() {
		return runApart()
	}
	handled := []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, handled...)
	keepLogs := opts.LogDir != ""
	if !keepLogs {
		if opts.LogDir, err = os.MkdirTemp("", "lab-logs"); err != nil {
			return err
		}
	}
	defer func() {
		if !keepLogs {
			_ = os.RemoveAll(opts.LogDir)
		}
	}()
	starting, stop := signal.NotifyContext(ctx, handled...)
	defer stop()
	l, err := lab.Start(starting, opts)
	if err != nil {
		return err
	}
	defer l.Close()

	env := l.Env()
	for _, entry := range env {
		if path, ok := strings.CutPrefix(entry, "PATH="); ok {
			if err := os.Setenv("PATH", path); err != nil { // the command itself is looked up there
				return err
			}
		}
	}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = env, os.Stdin, os.Stdout, os.Stderr
	status := supervise(cmd, signals)
	if status == 0 {
		return nil
	}
	keepLogs = true
	fmt.Fprintf(os.Stderr, "lab: %s ended with status %d; the lab's log is %s\n", args[0], status, l.LogFile)
	return exitStatus(status)
}

// runApart becomes this very command again, in a new network namespace.
func runApart() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	unshare, err := exec.LookPath("unshare")
	if err != nil {
		return fmt.Errorf("real Talos nodes need unshare, from util-linux: %w", err)
	}
	const mark = "LAB_APART"
	if os.Getenv(mark) != "" {
		return realtalos.ErrNotApart
	}
	return syscall.Exec(unshare, append([]string{unshare, "--map-root-user", "--net", self}, os.Args[1:]...), append(os.Environ(), mark+"=1"))
}

// supervise runs cmd and passes signals on. At a terminal the command shares
// our process group, so it can read the keyboard and has its Ctrl-C already.
// Elsewhere it gets a group of its own, which ends with it.
func supervise(cmd *exec.Cmd, signals <-chan os.Signal) int {
	foreground, err := unix.IoctlGetInt(int(os.Stdin.Fd()), unix.TIOCGPGRP)
	atTerminal := err == nil && foreground == syscall.Getpgrp()
	done, err := process.Start(cmd, !atTerminal)
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		return 127
	}
	target := cmd.Process.Pid
	if !atTerminal {
		target = -target
		defer process.EndGroupWithUs(cmd.Process.Pid)()
	}
	for {
		select {
		case err := <-done:
			return process.ExitCode(err)
		case received := <-signals:
			if !atTerminal || received != syscall.SIGINT && received != syscall.SIGQUIT {
				_ = syscall.Kill(target, received.(syscall.Signal)) // fails only if it has just ended
			}
		}
	}
}
