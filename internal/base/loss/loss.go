// Package loss owns what a plan would do to data that cannot be had back, and the refusal of that.
package loss

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// Effect is what happens to the data.
type Effect string

// The effects.
const (
	Destroys Effect = "destroys"
	// Strands leaves a volume intact where no pod can mount it.
	Strands Effect = "strands"
)

// The kinds of a Loss that are not simply those of Kubernetes.
const (
	LocalVolume  = "local PersistentVolume"
	CinderVolume = "Cinder volume"
)

// Loss is data that one change takes from its users.
type Loss struct {
	// Cause is the change, such as "removing demo-general-b4n9q".
	Cause  string `json:"cause"`
	Effect Effect `json:"effect"`
	// Kind is what Names are, in the singular.
	Kind  string   `json:"kind"`
	Names []string `json:"names"`
	// Next replaces the usual next step of its refusal.
	Next string `json:"-"`
}

// Of returns one Loss, or none if there are no names.
func Of(cause string, effect Effect, kind string, names []string) []Loss {
	if len(names) == 0 {
		return nil
	}
	return []Loss{{Cause: cause, Effect: effect, Kind: kind, Names: slices.Compact(slices.Sorted(slices.Values(names)))}}
}

// String names everything, however long the list.
func (l Loss) String() string {
	kind := l.Kind
	if len(l.Names) > 1 {
		kind += "s"
	}
	return l.Cause + " " + string(l.Effect) + " the " + kind + " " + strings.Join(l.Names, ", ")
}

// Refuse is the error of a run that was not allowed these losses, or nil if there are none.
func Refuse(losses []Loss) error {
	refusals := make([]error, len(losses))
	for i, l := range losses {
		next := "Move the data, or accept the loss with --delete-local-data."
		if l.Effect == Strands {
			next = "No pod could mount it afterwards. Undo the edit, delete the claim, or accept that with --delete-local-data, which leaves the volume as it is."
		}
		refusals[i] = problem.New("%s", l).Next("%s", cmp.Or(l.Next, next))
	}
	return errors.Join(refusals...)
}
