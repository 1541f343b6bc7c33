package machineconfig

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// stage is the config after one patch, or before the first.
type stage struct {
	cfg config.Provider
	// place names the patch in the file.
	place string
}

// violation is why a config cannot be used, and what to do about it. The zero value means that there is none.
type violation struct{ cause, next string }

func (v violation) at(place string) error {
	return problem.Usage("%s: %s", place, v.cause).Next("%s", v.next)
}

// LocatedPatch is a patch with its place in the file.
type LocatedPatch struct {
	spec.Patch
	// Field is a path such as talos.patches[0].
	Field string
}

func (p LocatedPatch) documents() []map[string]any { return mappings(p.YAML) }

// Patches returns the user's patches for a pool, in the order in which they apply.
func Patches(c *spec.Cluster, pool spec.NodePool) (all []LocatedPatch) {
	for i, patch := range c.Talos.Patches {
		all = append(all, LocatedPatch{patch, fmt.Sprintf("talos.patches[%d]", i)})
	}
	for i, patch := range pool.Patches {
		all = append(all, LocatedPatch{patch, fmt.Sprintf("%s.patches[%d]", pool.Field, i)})
	}
	return all
}

// stages returns the node's config as it is generated, and after each patch. It validates only the last, as one patch
// may complete another, and reports a violation at the patch that introduced it.
func (n node) stages() ([]stage, error) {
	if err := n.check(); err != nil {
		return nil, err
	}
	base, err := n.generate()
	if err != nil {
		return nil, fmt.Errorf("generate the machine config of %s: %w", n.hostname, err)
	}
	stages := []stage{{base, n.Cluster.Locate(n.pool.Field)}}
	cfg := base
	for _, patch := range Patches(n.Cluster, n.pool) {
		if slices.Contains(n.SkippedPatches, patch.Field) {
			continue
		}
		if found := cmp.Or(n.checkPatchEffective(patch), checkNulls(cfg, patch)); found != (violation{}) {
			return nil, found.at(n.placeOf(patch))
		}
		next, err := n.apply(cfg, patch)
		if err != nil {
			return nil, err
		}
		stages, cfg = append(stages, next), next.cfg
	}
	if found := n.validate(base, cfg); found != (violation{}) {
		return nil, found.at(introducedBy(stages, func(s stage) bool { return n.validate(base, s.cfg) == found }).place)
	}
	return stages, nil
}

func (n node) placeOf(patch LocatedPatch) string {
	place := n.Cluster.Locate(patch.Field)
	if patch.Path != "" {
		place += " (" + patch.Path + ")"
	}
	return place
}

// apply returns the stage after one more patch.
func (n node) apply(cfg config.Provider, patch LocatedPatch) (stage, error) {
	place := n.placeOf(patch)
	cfg, err := merge(cfg, patch.YAML)
	if errors.Is(err, configloader.ErrLookupFailed) {
		return stage{}, problem.Usage("%s: deletes something that the config of %s does not have", place, n.pool.Field).
			Next("Remove that `$patch: delete`, or move the patch to the pool that it is meant for.")
	} else if err != nil {
		return stage{}, problem.Usage("%s: cannot be applied: %s", place, Hide(err.Error(), patch.YAML))
	}
	return stage{cfg, place}, nil
}

// introducedBy returns the stage that introduced a property of the last one: the first of the final run of stages that
// have it.
func introducedBy(stages []stage, has func(stage) bool) stage {
	i := len(stages) - 1
	for i > 0 && has(stages[i-1]) {
		i--
	}
	return stages[i]
}

// validate returns the first violation in cfg, which is base with patches applied.
func (n node) validate(base, cfg config.Provider) violation {
	if found := n.checkInvariants(base, cfg); found != (violation{}) {
		return found
	}
	if found := n.checkLoads(cfg); found != (violation{}) {
		return found
	}
	if found := cmp.Or(n.checkConflicts(base, cfg), n.checkEffective(cfg), n.checkAPIAccess(cfg)); found != (violation{}) {
		return found
	}
	return n.checkRenders(cfg)
}

// checkLoads finds why the node's Talos would refuse a config.
func (n node) checkLoads(cfg config.Provider) violation {
	if found := checkTalosVersion(cfg, n.TalosVersion); found != (violation{}) {
		return found
	}
	if _, err := cfg.Validate(cloudMode{}); err != nil {
		next := "Compare it with the Talos configuration reference."
		if !n.pool.ControlPlane {
			next += " What only control planes take belongs in controlPlane.patches."
		}
		return violation{fmt.Sprintf("Talos refuses the config of %s: %s", n.pool.Field, hideIn(oneLine(err), cfg)), next}
	}
	return violation{}
}

func (n node) checkRenders(cfg config.Provider) violation {
	found := checkRenderable(cfg, n.TalosVersion)
	if found != (violation{}) {
		found.cause = hideIn(found.cause, cfg)
	}
	return found
}

// cloudMode is what `talosctl validate --mode cloud` validates for.
type cloudMode struct{}

func (cloudMode) String() string        { return "cloud" }
func (cloudMode) RequiresInstall() bool { return false }
func (cloudMode) InContainer() bool     { return false }
