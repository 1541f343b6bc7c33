package ops

import (
	"context"
	"errors"
	"net/http"

	"github.com/siderolabs/talos/pkg/machinery/client"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/openstack/lease"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/review"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/talos/backup"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// ErrorCode returns the code of an error, and "" only for nil.
func ErrorCode(err error) api.ErrorCode {
	if err == nil {
		return ""
	}
	for _, kind := range errorKinds(err) {
		if kind.implied || problem.HasCode(err, kind.code) {
			return kind.code
		}
	}
	return api.ErrorFailed
}

type errorKind struct {
	code api.ErrorCode
	// implied says that the error's type gives it the code. Any error may get it by problem.WithCode.
	implied bool
}

// errorKinds lists all codes. Where several fit, the one that says best what to do stands first.
func errorKinds(err error) []errorKind {
	status := openstack.Status(err)
	fromCloud := errors.As(err, new(*openstack.Error))
	return []errorKind{
		{api.ErrorLeaseHeld, errors.Is(err, lease.ErrHeld)},
		{api.ErrorLeaseLost, errors.Is(err, lease.ErrLost)},
		{api.ErrorInterrupted, errors.Is(err, context.Canceled)},
		{code: api.ErrorInvalidFile},
		{code: api.ErrorInvalidLogin},
		{api.ErrorPlanStale, errors.Is(err, review.ErrStale)},
		{code: api.ErrorNotConfirmed},
		{api.ErrorClusterStopped, errors.Is(err, infra.ErrStopped)},
		{code: api.ErrorDataAtRisk},
		{code: api.ErrorDeletionProtected},
		{code: api.ErrorWrongCluster},
		{api.ErrorStateLocked, errors.Is(err, state.ErrLocked)},
		{api.ErrorStateMissing, errors.Is(err, state.ErrMissing)},
		{api.ErrorStateDamaged, errors.Is(err, state.ErrDamaged)},
		{api.ErrorSnapshotDamaged, errors.Is(err, backup.ErrDamaged)},
		{api.ErrorLoginRefused, status == http.StatusUnauthorized},
		{api.ErrorStateUnreachable, errors.Is(err, state.ErrUnreachable)},
		{api.ErrorQuotaExceeded, openstack.IsOverQuota(err)},
		{api.ErrorForbidden, openstack.IsForbidden(err)},
		{api.ErrorTimedOut, wait.IsTimeout(err) || errors.Is(err, context.DeadlineExceeded)},
		{api.ErrorCloudUnreachable, fromCloud && status == 0},
		{api.ErrorCloudFailed, fromCloud},
		{code: api.ErrorBackupOverdue},
		{code: api.ErrorUnhealthy},
		{code: api.ErrorCheckFailed},
		{api.ErrorKubernetesFailed, errors.As(err, new(apierrors.APIStatus))},
		{api.ErrorTalosFailed, client.Status(err) != nil},
		{code: api.ErrorPlanRefused},
		{api.ErrorBadUsage, problem.IsUsage(err)},
		{api.ErrorStepFailed, errors.As(err, new(*graph.StepError))},
		{code: api.ErrorFailed},
	}
}
