package machineconfig

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
)

// mergeKeys tell which document, or which entry of a list, another one is merged with.
var mergeKeys = []string{"kind", "name", "interface", "vlanId"}

// checkNulls finds a null that a patch writes over a value of cfg. That removes a Helm value, but does nothing in a
// patch.
func checkNulls(cfg config.Provider, p locatedPatch) violation {
	documents, _ := mappingsOf(cfg) // ForNode reports a config that does not encode.
	for _, existing := range documents {
		for _, written := range p.documents() {
			if !sameEntry(written, existing) {
				continue
			}
			field, how := findNullOverride(written, existing, ""), "write `{$patch: delete}` in place of null."
			if strings.Contains(field, "[") {
				// Talos deletes no single key within a list.
				how = "give the list's entry `$patch: delete` beside its name, and add it anew in a later patch."
			}
			if field != "" {
				return violation{field + " is null, which removes nothing", "Take it out of the patch. To remove what the config has there, " + how}
			}
		}
	}
	return violation{}
}

func sameEntry(written, existing map[string]any) bool {
	return !slices.ContainsFunc(mergeKeys, func(key string) bool { return fmt.Sprint(written[key]) != fmt.Sprint(existing[key]) })
}

// findNullOverride returns the first field that is null in written and has a value in existing, or "".
func findNullOverride(written, existing any, field string) string {
	switch written := written.(type) {
	case nil:
		if existing != nil {
			return strings.TrimPrefix(field, ".")
		}
	case map[string]any:
		below, _ := existing.(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(written)) {
			if found := findNullOverride(written[key], below[key], field+"."+key); found != "" {
				return found
			}
		}
	case []any:
		for i, entry := range written {
			if found := findNullOverride(entry, mergeTarget(entry, existing), fmt.Sprintf("%s[%d]", field, i)); found != "" {
				return found
			}
		}
	}
	return ""
}

// mergeTarget returns the entry of a list that a patch's entry is merged with, or nil if it is appended.
func mergeTarget(entry, list any) any {
	written, _ := entry.(map[string]any)
	entries, _ := list.([]any)
	for _, other := range entries {
		if existing, _ := other.(map[string]any); firstSet(written, mergeKeys...) != "" && sameEntry(written, existing) {
			return existing
		}
	}
	return nil
}
