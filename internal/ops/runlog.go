package ops

import (
	"errors"
	"log/slog"
	"sync"

	"github.com/openstack-talos/openstack-talos/internal/base/buildinfo"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Logged wraps the error of a run that kept a log.
type Logged struct {
	Err  error
	Path string
}

func (l Logged) Error() string { return l.Err.Error() + "\n  The run's log is " + l.Path }

func (l Logged) Unwrap() error { return l.Err }

// runLog is what a Cluster records of the run under way.
type runLog struct {
	journal state.Journal
	log     *slog.Logger
	// secrets are kept from the log, the progress events and the errors.
	secrets *redact.Redactor
	// warned holds the run's warnings, as a step may repeat one of the preflight's.
	warned sync.Map
}

// tap returns options that also copy the progress events and the requests into the log.
func (l *runLog) tap(opts api.Options, secrets *redact.Redactor) api.Options {
	l.secrets = secrets
	own := slog.NewJSONHandler(&l.journal, &slog.HandlerOptions{Level: slog.LevelDebug})
	l.log = slog.New(l.secrets.Handler(own))
	handlers := []slog.Handler{own}
	if opts.Log != nil {
		handlers = append(handlers, opts.Log.Handler())
	}
	opts.Log = slog.New(l.secrets.Handler(slog.NewMultiHandler(handlers...)))
	given := opts.Progress
	opts.Progress = func(event api.Event) {
		event.Detail = l.secrets.Text(event.Detail)
		if event.Kind == api.EventWarning {
			if _, repeated := l.warned.LoadOrStore(event.Detail, true); repeated {
				return
			}
		}
		// A transfer reports many times a second.
		if event.Bytes == 0 {
			l.log.Info("progress", "kind", event.Kind, "task", event.Task, "detail", event.Detail)
		}
		if given != nil {
			given(event)
		}
	}
	return opts
}

// Redact takes the file's secrets out of an error, which may quote another program.
func (c *Cluster) Redact(err error) error { return c.runLog.secrets.Error(err) }

// logRun starts the log of a flow that writes, unless one is under way:
//
//	defer c.logRun("down")(&err)
func (c *Cluster) logRun(command string) (end func(*error)) {
	if !c.runLog.journal.Begin(command) {
		return func(*error) {}
	}
	c.runLog.warned.Clear()
	c.runLog.log.Info("start", "command", command, "cluster", c.Spec.Name, "version", buildinfo.Version())
	if state.Holds(c.StateDir, c.Spec.Name) {
		c.keepLog()
	}
	return func(err *error) {
		if *err == nil {
			c.runLog.log.Info("done")
		} else {
			c.runLog.log.Error("failed", "error", (*err).Error())
			if !errors.As(*err, new(Unchanged)) {
				c.keepLog()
			}
		}
		if path := c.runLog.journal.End(); *err != nil && path != "" {
			*err = Logged{Err: *err, Path: path}
		}
	}
}

func (c *Cluster) keepLog() {
	if err := c.runLog.journal.Keep(c.StateDir); err != nil {
		c.Report.Warn("this run keeps no log: %v", err)
	}
}
