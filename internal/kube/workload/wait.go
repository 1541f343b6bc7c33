package workload

import (
	"cmp"
	"context"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/kube"
)

// Timeout is how long pods get to run, the pull of their images included.
const Timeout = 10 * time.Minute

// Wait is a wait for pods to run.
type Wait struct {
	// Subject is such as "the CCM".
	Subject string
	// Grace is how long a fault may last that often passes by itself on a young node. With zero, it may last until the Timeout.
	Grace time.Duration
	// Secrets are kept out of the task's status and out of errors.
	Secrets []string
}

// For polls until nothing is pending. It outlasts an API server that restarts, and ends at once on a terminal fault.
func (w Wait) For(ctx context.Context, task *progress.Task, poll func(context.Context) (Progress, error)) error {
	secrets := redact.New(w.Secrets...)
	var faultySince time.Time
	err := wait.For(ctx, w.Subject+" to run", Timeout, func(ctx context.Context) (string, error) {
		p, err := poll(ctx)
		switch {
		case err != nil:
			return kube.Pending(err)
		case p.Fault == nil:
			faultySince = time.Time{}
		default:
			faultySince = cmp.Or(faultySince, time.Now())
			if p.Fault.Terminal || w.Grace > 0 && time.Since(faultySince) > w.Grace {
				return "", problem.New("%s does not run: %s", w.Subject, p.Fault).Next("%s", p.Fault.Next)
			}
		}
		if p.Pending != "" {
			task.Status("%s", secrets.Text(p.Pending))
		}
		return p.Pending, nil
	})
	return secrets.Error(err)
}

// Err returns the fault as an error if waiting will not help, and else nil.
func (p Progress) Err() error {
	if p.Fault == nil || !p.Fault.Terminal {
		return nil
	}
	return problem.New("%s", p.Fault).Next("%s", p.Fault.Next)
}
