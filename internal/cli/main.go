package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

const (
	exitFailed      = 1
	exitUsage       = 2
	exitPending     = 3
	exitInterrupted = 130
)

// errChangesPending ends a command with exit code 3 and no message.
var errChangesPending = errors.New("changes are pending")

// errStopped is an interrupt that a command has explained itself.
var errStopped = errors.New("the run was stopped")

// Main runs a plugin as the whole process, and returns its exit code.
func Main(plugin Plugin) int {
	name, args := invocation(os.Args)
	a := newApp(plugin, name, os.Stdin, os.Stdout, os.Stderr)
	ctx := a.untilSignal()
	return a.finish(ctx, a.execute(ctx, newRootCommand(a), args, captureLibraryLogs))
}

// untilSignal returns a context that the first signal cancels, so that
// clean-ups can run. A second signal ends the process.
func (a *app) untilSignal() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		cancel()
		// Only a clean-up that takes a while is worth a word.
		time.AfterFunc(time.Second, func() { a.progress().Notice("Cleaning up. Press Ctrl-C again to stop at once.") })
		<-signals
		os.Exit(exitInterrupted)
	}()
	return ctx
}

// finish prints a run's errors, each once, and chooses the exit code.
func (a *app) finish(ctx context.Context, err error) int {
	a.view.Close()
	if err == nil {
		return 0
	}
	if errors.Is(err, errChangesPending) {
		return exitPending
	}
	interrupted := ctx.Err() != nil
	shown := map[string]bool{}
	for _, part := range problem.Split(a.secrets.Error(err)) {
		// What the interrupt cut short is no news, unless it comes with a next step.
		if interrupted && errors.Is(part, context.Canceled) && !errors.As(part, new(*problem.Error)) {
			continue
		}
		if text := part.Error(); !shown[text] {
			shown[text] = true
			a.view.Error(text)
		}
	}
	switch {
	case interrupted:
		if !errors.Is(err, errStopped) {
			a.view.Error("interrupted")
		}
		return exitInterrupted
	case problem.IsUsage(err):
		return exitUsage
	}
	return exitFailed
}
