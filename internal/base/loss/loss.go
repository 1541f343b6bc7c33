// Package loss owns what a plan would do to data that cannot be had back, and the refusal of that.
package loss

import (
	"cmp"
	"errors"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// The kinds of a Loss that are not simply those of Kubernetes.
const (
	LocalVolume  = "local PersistentVolume"
	CinderVolume = "Cinder volume"
)

// Of returns one Loss, or none if there are no names.
func Of(cause string, effect api.Effect, kind string, names []string) []api.Loss {
	if len(names) == 0 {
		return nil
	}
	return []api.Loss{{Cause: cause, Effect: effect, Kind: kind, Names: pick.Distinct(names)}}
}

// Refuse is the error of a run that was not allowed these losses, or nil if there are none.
func Refuse(losses []api.Loss) error {
	refusals := make([]error, len(losses))
	for i, l := range losses {
		next := "Move the data, or accept the loss with --delete-local-data."
		if l.Effect == api.Strands {
			next = "No pod could mount it afterwards. Undo the edit, delete the claim, or accept that with --delete-local-data, which leaves the volume as it is."
		}
		refusals[i] = problem.New("%s", l).Next("%s", cmp.Or(l.Next, next))
	}
	return problem.WithCode(api.ErrorDataAtRisk, errors.Join(refusals...))
}
