package cli

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"google.golang.org/grpc/grpclog"
	"k8s.io/klog/v2"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/pkg/api"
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
var errStopped = problem.WithCode(api.ErrorInterrupted, errors.New("the run was stopped"))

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
		time.AfterFunc(time.Second, func() { a.report.Notice("Cleaning up. Press Ctrl-C again to stop at once.") })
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
			a.view.Error(ops.ErrorCode(part), text)
		}
	}
	switch {
	case interrupted:
		if !errors.Is(err, errStopped) {
			a.view.Error(api.ErrorInterrupted, "interrupted")
		}
		return exitInterrupted
	case problem.IsUsage(err):
		return exitUsage
	}
	return exitFailed
}

// outcome ends the error of a run that writes with its log, and with goOn, which says where the run
// leaves the user and may be empty.
func outcome(ctx context.Context, err error, goOn string) error {
	logged, hasLog := errors.AsType[ops.Logged](err)
	if hasLog {
		err = logged.Err
	}
	if unchanged, ok := errors.AsType[ops.Unchanged](err); ok {
		err, goOn = unchanged.Unwrap(), "Nothing was changed."
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		err = problem.New("%w", errStopped)
	}
	parts := problem.Split(err)
	last := &parts[len(parts)-1]
	if goOn != "" {
		*last = fmt.Errorf("%w\n  %s", *last, goOn)
	}
	if hasLog {
		*last = ops.Logged{Err: *last, Path: logged.Path}
	}
	return errors.Join(parts...)
}

// mostVerbose stops short of the levels at which client-go logs headers and
// bodies, which would show Secrets.
const mostVerbose = 6

func newLogger(w io.Writer, verbosity int, asJSON bool) *slog.Logger {
	if verbosity <= 0 {
		return slog.New(slog.DiscardHandler)
	}
	options := &slog.HandlerOptions{Level: min(slog.LevelDebug, slog.Level(-min(verbosity, mostVerbose)))}
	if asJSON {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

// captureLibraryLogs sends to log what libraries would write straight to
// stderr: klog, and with it the API server's warnings, Helm's use of package
// log, and gRPC.
func captureLibraryLogs(log *slog.Logger, verbosity int) {
	slog.SetDefault(log)
	klog.SetSlogLogger(log)
	flags := flag.NewFlagSet("klog", flag.ContinueOnError)
	klog.InitFlags(flags)
	_ = flags.Set("v", strconv.Itoa(max(0, min(verbosity, mostVerbose))))
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, slog.NewLogLogger(log.Handler(), slog.LevelError).Writer()))
}
