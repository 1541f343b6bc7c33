package reconcile

import (
	"errors"
	"log/slog"
	"sync"

	"github.com/openstack-talos/openstack-talos/internal/base/buildinfo"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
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

// tapOutputs copies the progress events and the requests into the log.
func (c *Cluster) tapOutputs() {
	c.runLog.secrets = redact.New(c.Spec.Secrets()...)
	own := slog.NewJSONHandler(&c.runLog.journal, &slog.HandlerOptions{Level: slog.LevelDebug})
	c.runLog.log = slog.New(c.runLog.secrets.Handler(own))
	handlers := []slog.Handler{own}
	if c.opts.Log != nil {
		handlers = append(handlers, c.opts.Log.Handler())
	}
	c.opts.Log = slog.New(c.runLog.secrets.Handler(slog.NewMultiHandler(handlers...)))
	c.report = func(event progress.Event) {
		event.Detail = c.runLog.secrets.Text(event.Detail)
		if event.Kind == progress.Warning {
			if _, repeated := c.runLog.warned.LoadOrStore(event.Detail, true); repeated {
				return
			}
		}
		// A transfer reports many times a second.
		if event.Bytes == 0 {
			c.runLog.log.Info("progress", "kind", event.Kind, "task", event.Task, "detail", event.Detail)
		}
		if c.opts.Progress != nil {
			c.opts.Progress(event)
		}
	}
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
	if state.Holds(c.dir, c.Spec.Name) {
		c.keepLog()
	}
	return func(err *error) {
		if *err == nil {
			c.runLog.log.Info("done")
		} else if c.runLog.log.Error("failed", "error", (*err).Error()); !errors.As(*err, new(Unchanged)) {
			c.keepLog()
		}
		if path := c.runLog.journal.End(); *err != nil && path != "" {
			*err = Logged{Err: *err, Path: path}
		}
	}
}

func (c *Cluster) keepLog() {
	if err := c.runLog.journal.Keep(c.dir); err != nil {
		c.report.Warn("this run keeps no log: %v", err)
	}
}
