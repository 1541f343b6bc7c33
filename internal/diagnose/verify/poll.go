package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const (
	noGrace      time.Duration = 0
	untilTimeout time.Duration = math.MaxInt64
	// outage is how long an API that has answered before may fail.
	outage = time.Minute
)

// pendingFinding is a finding that may yet clear. It is certain once it has
// lasted for its grace period.
type pendingFinding struct {
	api.Finding
	gracePeriod time.Duration
}

func pendingFor(gracePeriod time.Duration, subject string, code api.Code, format string, args ...any) *pendingFinding {
	return &pendingFinding{api.Finding{Subject: subject, Code: code, Cause: fmt.Sprintf(format, args...)}, gracePeriod}
}

func (s *pendingFinding) next(format string, args ...any) *pendingFinding {
	s.Next = fmt.Sprintf(format, args...)
	return s
}

// probeFunc looks once, and returns what is amiss.
type probeFunc func(context.Context) ([]*pendingFinding, error)

// single adapts a look that finds one thing at most.
func single(look func(context.Context) (*pendingFinding, error)) probeFunc {
	return func(ctx context.Context) ([]*pendingFinding, error) {
		found, err := look(ctx)
		if found == nil {
			return nil, err
		}
		return []*pendingFinding{found}, err
	}
}

// pollFindings looks until nothing is amiss, something is certain, or the deadline
// has passed, and returns what the last look found. The deadline never cuts a
// look short, as half a look would name the wrong cause.
func pollFindings(ctx context.Context, task *progress.Task, deadline time.Time, look probeFunc) ([]api.Finding, error) {
	type key struct {
		subject     string
		code        api.Code
		gracePeriod time.Duration
	}
	start := time.Now()
	// A cluster that has never answered is more likely the wrong one than a busy one.
	tolerateUntil := start.Add(2 * time.Second)
	since := map[key]time.Time{}
	var findings []api.Finding
	for {
		pending, err := look(ctx)
		if ctx.Err() != nil {
			break
		}
		now := time.Now()
		over := !now.Before(deadline)
		switch {
		case err != nil && (over || !isTransient(err) || now.After(tolerateUntil)):
			return nil, err
		case err == nil && len(pending) == 0:
			return nil, nil
		case err == nil:
			tolerateUntil = now.Add(outage)
			findings = nil
			firstSeen := map[key]time.Time{}
			for _, s := range pending {
				k := key{s.Subject, s.Code, s.gracePeriod}
				firstSeen[k] = cmp.Or(since[k], now)
				over = over || now.Sub(firstSeen[k]) >= s.gracePeriod
				findings = append(findings, s.Finding)
			}
			since = firstSeen
			if over {
				return findings, nil
			}
			first := api.MergeFindings(findings)[0]
			task.Status("%s: %s", first.Subject, first.Cause)
		}
		if wait.Sleep(ctx, min(wait.Pause(now.Sub(start)), deadline.Sub(now))) != nil {
			break
		}
	}
	// When the caller's own deadline strikes, what was last seen says more than that it did.
	if errors.Is(ctx.Err(), context.DeadlineExceeded) && len(findings) > 0 {
		return findings, nil
	}
	return nil, ctx.Err()
}

// isTransient reports whether an error of Kubernetes or the cloud may be gone at the next look.
func isTransient(err error) bool {
	if status := openstack.Status(err); status != 0 {
		return status >= http.StatusInternalServerError || status == http.StatusTooManyRequests
	}
	return kube.Transient(err)
}
