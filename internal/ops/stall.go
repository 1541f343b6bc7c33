package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/doctor"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// explainStall adds the doctor's diagnosis to the error of a wait that ran out
// of time, by its own timeout or by that of ctx. It is meant to be deferred. With
// codes, it tells only those findings.
func (c *Cluster) explainStall(ctx context.Context, err *error, codes ...api.Code) {
	stalled := wait.IsTimeout(*err) || errors.Is(ctx.Err(), context.DeadlineExceeded)
	if *err == nil || !stalled || errors.Is(ctx.Err(), context.Canceled) || errors.As(*err, new(Unchanged)) {
		return
	}
	var opts DoctorOptions
	// The run's own time may be up, but an interrupt that comes before that still counts.
	bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*opts.CloudTimeout())
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) {
			cancel()
		}
	})()
	c.Report.Notice("The wait ran out. Looking for the cause.")
	report, failure := c.examine(bounded, opts)
	if report == nil {
		c.Report.Warn("no diagnosis could be made: %v", failure)
		return
	}
	// That the run did not get to its end is no news.
	report.Findings = slices.DeleteFunc(report.Findings, func(f doctor.Finding) bool {
		return f.Code == api.Unfinished || f.Code == api.NoCCM || len(codes) > 0 && !slices.Contains(codes, f.Code)
	})
	if len(codes) > 0 {
		report.NotExamined = nil
		if len(report.Findings) == 0 {
			return
		}
	}
	*err = fmt.Errorf("%w\n  Diagnosis:\n  %s", *err, strings.ReplaceAll(report.String(), "\n", "\n  "))
}
