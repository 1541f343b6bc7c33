package machineconfig

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/siderolabs/talos/pkg/machinery/config"
	document "github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

func loadPatch(text []byte) (config.Provider, error) {
	parsed, err := configloader.NewFromBytes(text, configloader.WithAllowPatchDelete())
	if err != nil {
		// Machinery's error quotes values. Validate has already given a safe one.
		return nil, errors.New("it is not a strategic merge patch")
	}
	return parsed, nil
}

func isDeletion(d document.Document) bool {
	_, ok := d.(configloader.Selector)
	return ok
}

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

// locatedPatch is a patch with its place in the file.
type locatedPatch struct {
	spec.Patch
	place string
}

func (p locatedPatch) documents() []map[string]any { return mappings(p.YAML) }

// patches returns those of the node's pool, in the order in which they apply.
func (n node) patches() (all []locatedPatch) {
	for _, list := range []struct {
		field   string
		patches []spec.Patch
	}{{"talos", n.Cluster.Talos.Patches}, {n.pool.Field, n.pool.Patches}} {
		for i, patch := range list.patches {
			place := n.Cluster.Locate(fmt.Sprintf("%s.patches[%d]", list.field, i))
			if patch.Path != "" {
				place += " (" + patch.Path + ")"
			}
			all = append(all, locatedPatch{patch, place})
		}
	}
	return all
}

func (n node) stages(base config.Provider) ([]stage, error) {
	stages := []stage{{base, n.Cluster.Locate(n.pool.Field)}}
	for _, patch := range n.patches() {
		before := stages[len(stages)-1].cfg
		if found := cmp.Or(n.checkPatchEffective(patch), checkNulls(before, patch)); found != (violation{}) {
			return nil, found.at(patch.place)
		}
		cfg, err := merge(before, patch.YAML)
		if errors.Is(err, configloader.ErrLookupFailed) {
			return nil, problem.Usage("%s: deletes something that the config of %s does not have", patch.place, n.pool.Field).
				Next("Remove that `$patch: delete`, or move the patch to the pool that it is meant for.")
		} else if err != nil {
			return nil, problem.Usage("%s: cannot be applied: %s", patch.place, Hide(err.Error(), patch.YAML))
		}
		stages = append(stages, stage{cfg, patch.place})
	}
	return stages, nil
}

// applyPatches applies the node's patches. It validates only the end result, as one patch may complete another, and
// reports a violation at the patch that introduced it.
func (n node) applyPatches(base config.Provider) (config.Provider, error) {
	stages, err := n.stages(base)
	if err != nil {
		return nil, err
	}
	last := stages[len(stages)-1]
	found := n.validate(base, last.cfg)
	if found == (violation{}) {
		return last.cfg, nil
	}
	return nil, found.at(introducedBy(stages, func(s stage) bool { return n.validate(base, s.cfg) == found }).place)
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
	if found := checkTalosVersion(cfg, n.TalosVersion); found != (violation{}) {
		return found
	}
	if _, err := cfg.Validate(cloudMode{}); err != nil {
		text, _ := encode(cfg)
		next := "Compare it with the Talos configuration reference."
		if !n.pool.ControlPlane {
			next += " What only control planes take belongs in controlPlane.patches."
		}
		return violation{fmt.Sprintf("Talos refuses the config of %s: %s", n.pool.Field, Hide(oneLine(err), text)), next}
	}
	if found := cmp.Or(n.checkConflicts(base, cfg), n.checkEffective(cfg)); found != (violation{}) {
		return found
	}
	found := checkRenderable(cfg, n.TalosVersion)
	if found != (violation{}) {
		text, _ := encode(cfg)
		found.cause = Hide(found.cause, text)
	}
	return found
}

// cloudMode is what `talosctl validate --mode cloud` validates for.
type cloudMode struct{}

func (cloudMode) String() string        { return "cloud" }
func (cloudMode) RequiresInstall() bool { return false }
func (cloudMode) InContainer() bool     { return false }
