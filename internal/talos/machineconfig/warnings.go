package machineconfig

import (
	"fmt"
	"slices"
)

// Warnings returns the warnings of Talos's validation for the pools' configs, each with the patch that introduced it.
// It skips a config that cannot be built, which Check reports.
func Warnings(in Input) (warnings []string) {
	for _, pool := range in.Cluster.Pools() {
		n := node{in.withVersions(), pool, sampleHostname(in.Cluster, pool)}
		if len(n.patches()) == 0 || n.check() != nil {
			continue
		}
		base, err := n.generate()
		if err != nil {
			continue
		}
		stages, err := n.stages(base)
		if err != nil || n.validate(base, stages[len(stages)-1].cfg) != (violation{}) {
			continue
		}
		last := stages[len(stages)-1]
		text, _ := encode(last.cfg) // Check reports a config that does not encode.
		for _, said := range last.warnings() {
			blamed := introducedBy(stages, func(s stage) bool { return slices.Contains(s.warnings(), said) })
			if warning := fmt.Sprintf("%s: Talos warns: %s", blamed.place, Hide(said, text)); !slices.Contains(warnings, warning) {
				warnings = append(warnings, warning)
			}
		}
	}
	return warnings
}

func (s stage) warnings() []string {
	if !hasRequiredSections(s.cfg) {
		return nil
	}
	warnings, _ := s.cfg.Validate(cloudMode{}) // A later patch may fix its errors.
	return warnings
}
