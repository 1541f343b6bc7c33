package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// probe runs the kubectl plugin with one more command, "probe", whose body the test gives.
type probe struct {
	ctx   context.Context
	stdin io.Reader
	body  func(context.Context, *app) error
}

func (p probe) run(line string) (code int, stdout, stderr string) {
	var out, errOut bytes.Buffer
	a := newApp(Kubectl, "kubectl openstack-talos", p.stdin, &out, &errOut)
	a.interactive = p.stdin != nil
	if p.ctx == nil {
		p.ctx = context.Background()
	}
	cmd := a.newCommand(commandSpec{
		Use: "probe", Flags: outputFlag | yesFlag, Timeout: noTimeout,
		Run: func(ctx context.Context) error { return p.body(ctx, a) },
	})
	root := newRootCommand(a)
	root.AddCommand(cmd)
	code = a.finish(p.ctx, a.execute(p.ctx, root, strings.Fields(line), func(*slog.Logger, int) {}))
	return code, out.String(), errOut.String()
}

func (p probe) expect(t *testing.T, line string, wantCode int, wantStderr string) {
	t.Helper()
	if code, _, stderr := p.run(line); code != wantCode || stderr != wantStderr {
		t.Errorf("%s: got exit code %d and %q, want %d and %q", line, code, stderr, wantCode, wantStderr)
	}
}

func TestMistypedCommandLinesExitWith2(t *testing.T) {
	const see = "\n  See \"kubectl openstack-talos probe --help\".\n"
	const typo = "error: \"kubectl openstack-talos\" has no command \"vrsion\"\n  Did you mean \"version\"?\n"
	for line, want := range map[string]string{
		"vrsion":              typo,
		"vrsion --short":      typo,
		"completion bsah":     "error: \"kubectl openstack-talos completion\" has no command \"bsah\"\n  Did you mean \"bash\"?\n",
		"help vrsion":         typo,
		"probe --nope":        "error: unknown flag: --nope" + see,
		"probe extra":         "error: \"kubectl openstack-talos probe\" takes no argument, but got \"extra\"" + see,
		"probe -o xml":        "error: invalid argument \"xml\" for \"-o, --output\" flag: choose json, yaml or wide" + see,
		"probe --timeout -1s": "error: --timeout -1s is negative\n  Give a duration such as 20m, or 0 for no timeout.\n",
	} {
		probe{}.expect(t, line, exitUsage, want)
	}
}

func TestErrorsArePrintedOnceWithTheirExitCode(t *testing.T) {
	failing := func(err error) probe { return probe{body: func(context.Context, *app) error { return err }} }
	quota := problem.New("over quota").Next("Ask for more.")
	failing(nil).expect(t, "probe", 0, "")
	failing(errors.Join(quota, io.EOF, quota)).expect(t, "probe", exitFailed, "error: over quota\n  Ask for more.\nerror: EOF\n")
	failing(fmt.Errorf("a.yaml: %w", problem.Usage("bad"))).expect(t, "probe", exitUsage, "error: a.yaml: bad\n")
	failing(errChangesPending).expect(t, "probe", exitPending, "")

	interrupted := failing(errors.Join(fmt.Errorf("port: %w", context.Canceled), errors.New("clean-up failed")))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	interrupted.ctx = ctx
	interrupted.expect(t, "probe", exitInterrupted, "error: clean-up failed\nerror: interrupted\n")

	probe{body: func(ctx context.Context, _ *app) error {
		<-ctx.Done()
		return ctx.Err()
	}}.expect(t, "probe --timeout 1ms", exitFailed,
		"error: gave up after 1ms\n  Run the command again, with a longer --timeout if need be.\n")
}

func TestEachCommandKeepsItsOwnTimeout(t *testing.T) {
	a := newApp(Kubectl, "x", nil, io.Discard, io.Discard)
	root := &cobra.Command{Use: "x"}
	var left time.Duration
	measure := func(ctx context.Context) error {
		deadline, _ := ctx.Deadline()
		left = time.Until(deadline)
		return nil
	}
	for name, timeout := range map[string]time.Duration{"short": time.Hour, "long": 24 * time.Hour} {
		root.AddCommand(a.newCommand(commandSpec{Use: name, Timeout: timeout, Run: measure}))
	}
	for name, want := range map[string]time.Duration{"short": time.Hour, "long": 24 * time.Hour} {
		err := a.execute(t.Context(), root, []string{name}, func(*slog.Logger, int) {})
		if err != nil || left.Round(time.Hour) != want {
			t.Errorf("%s: got %s, %v", name, left, err)
		}
	}
}

func TestConfirmation(t *testing.T) {
	yesNo := func(ctx context.Context, a *app) error { return a.confirm(ctx, "Reboot?") }
	byName := func(ctx context.Context, a *app) error { return a.confirmName(ctx, "Delete?", "demo") }
	probe{body: byName}.expect(t, "probe --yes", 0, "")
	probe{body: yesNo}.expect(t, "probe", exitUsage, "error: there is no terminal on which to ask: Reboot?\n  Pass --yes to go ahead.\n")

	for _, test := range []struct {
		body   func(context.Context, *app) error
		answer string
		code   int
	}{
		{yesNo, "y\n", 0}, {yesNo, " YES\r\n", 0}, {yesNo, "\n", 1}, {yesNo, "yep\n", 1}, {yesNo, "y", 1},
		{byName, "demo\n", 0}, {byName, "y\n", 1}, {byName, "Demo\n", 1}, {byName, "", 1},
	} {
		if code, _, stderr := (probe{stdin: strings.NewReader(test.answer), body: test.body}).run("probe"); code != test.code {
			t.Errorf("answer %q: exit code %d, want %d: %s", test.answer, code, test.code, stderr)
		}
	}

	silent, keyboard := io.Pipe()
	defer keyboard.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	probe{ctx: ctx, stdin: silent, body: yesNo}.expect(t, "probe", exitInterrupted, "Reboot? [y/N] \nerror: interrupted\n")
}

func TestOutputFormats(t *testing.T) {
	p := probe{body: func(_ context.Context, a *app) error {
		return a.print(map[string]string{"name": "<a>"}, func(w *page) {
			fmt.Fprintf(w, "NAME\tWIDE\na\x1b\t%t\t\n", w.wide)
		})
	}}
	for line, want := range map[string]string{
		"probe":         "NAME   WIDE\na\ufffd     false\n",
		"probe -o wide": "NAME   WIDE\na\ufffd     true\n",
		"probe -o json": "{\n  \"name\": \"<a>\"\n}\n",
		"probe -o yaml": "name: <a>\n",
	} {
		if _, got, _ := p.run(line); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func TestVerbosityNeverReachesRequestBodies(t *testing.T) {
	for verbosity, want := range map[int]int{0: 0, 1: 2, 5: 2, 6: 3, 10: 3} {
		var out bytes.Buffer
		// client-go logs requests at -6, their headers at -7 and their bodies at -8.
		for _, level := range []slog.Level{slog.LevelInfo, slog.LevelDebug, -6, -7, -8} {
			newLogger(&out, verbosity, false).Log(t.Context(), level, "x")
		}
		if got := strings.Count(out.String(), "\n"); got != want {
			t.Errorf("-v=%d logged %d lines, want %d", verbosity, got, want)
		}
	}
}

func TestTypedName(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	for _, name := range []string{"kubectl-openstack_talos", "kubectl-talosctl_openstack", "talosctl-openstack"} {
		if err := os.WriteFile(filepath.Join(dir, name), nil, 0o700); err != nil {
			t.Fatal(err)
		}
	}
	for argv0, want := range map[string]string{
		filepath.Join(dir, "kubectl-openstack_talos"):    "kubectl openstack-talos",
		filepath.Join(dir, "kubectl-talosctl_openstack"): "kubectl talosctl-openstack",
		filepath.Join(dir, "talosctl-openstack"):         "talosctl-openstack",
		"kubectl-openstack_talos":                        "kubectl-openstack_talos",
		"/elsewhere/kubectl-openstack_talos":             "kubectl-openstack_talos",
		"talosctl-openstack.EXE":                         "talosctl-openstack",
	} {
		if got := typedName(argv0); got != want {
			t.Errorf("%s: got %q, want %q", argv0, got, want)
		}
	}
}

// run is Main without the parts that belong to a process: signals and the libraries' loggers.
func (a *app) run(ctx context.Context, args ...string) int {
	return a.finish(ctx, a.execute(ctx, newRootCommand(a), args, func(*slog.Logger, int) {}))
}
