//go:build linux

package testenv

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/cli"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// The plugins' programs.
const (
	KubectlPlugin  = "kubectl-openstack_talos"
	TalosctlPlugin = "talosctl-openstack"
)

// Main is the TestMain of a suite that runs commands. Started under a plugin's
// name, the test program is that plugin, which spares building it.
func Main(m *testing.M) {
	switch filepath.Base(os.Args[0]) {
	case KubectlPlugin:
		os.Exit(cli.Main(cli.Kubectl))
	case TalosctlPlugin:
		os.Exit(cli.Main(cli.Talosctl))
	}
	m.Run()
}

// Command prepares a program in the user's folder and environment. It gets SIGKILL when ctx ends.
// The program is a plugin, kubectl, talosctl, helm or one of the system's.
func (e *Env) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	e.Helper()
	var cmd *exec.Cmd
	switch isPlugin := program == KubectlPlugin || program == TalosctlPlugin; {
	case isPlugin && e.Bin != "":
		cmd = exec.CommandContext(ctx, filepath.Join(e.Bin, program), args...)
	case isPlugin:
		cmd = exec.CommandContext(ctx, must.Get(os.Executable())(e.T), args...)
		cmd.Args[0] = program
	case program == "kubectl" || program == "talosctl" || program == "helm":
		cmd = exec.CommandContext(ctx, tier.Program(e.T, program), args...)
	default:
		cmd = exec.CommandContext(ctx, program, args...)
	}
	cmd.Dir = e.WorkDir
	for name, value := range e.Environ {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	return cmd
}

// Try runs a program, and returns how it ended.
func (e *Env) Try(program string, args ...string) (code int, stdout, stderr string) {
	e.Helper()
	var out, errOut strings.Builder
	cmd := e.Command(e.RunContext(), program, args...)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	err := cmd.Run()
	if cmd.ProcessState == nil {
		e.Fatal(err)
	}
	return cmd.ProcessState.ExitCode(), out.String(), errOut.String()
}

// Exits runs a program, and demands an exit code.
func (e *Env) Exits(want int, program string, args ...string) (stdout, stderr string) {
	e.Helper()
	code, stdout, stderr := e.Try(program, args...)
	if code != want {
		// A verbose run logs megabytes before its error.
		end := stderr[max(0, len(stderr)-20000):]
		e.Fatalf("%s %s: got exit code %d, want %d\n%s%s", program, strings.Join(args, " "), code, want, stdout, end)
	}
	return stdout, stderr
}

// Stdout returns what a program that must succeed prints.
func (e *Env) Stdout(program string, args ...string) string {
	e.Helper()
	stdout, _ := e.Exits(0, program, args...)
	return stdout
}
