package catalog

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/version"
)

// CloudProvider returns the release of cloud-provider-openstack, which holds the CCM and the CSI driver, for a
// version of Kubernetes. If none is known for that minor version, exact is false and the release is the nearest one.
func CloudProvider(kubernetes string) (release string, exact bool) {
	releases := map[uint]string{
		31: "v1.31.4", 32: "v1.32.1", 33: "v1.33.1", 34: "v1.34.1", 35: "v1.35.0", 36: "v1.36.0", 37: "v1.37.1",
	}
	minors := slices.Sorted(maps.Keys(releases))
	oldest, newest := minors[0], minors[len(minors)-1]
	parsed, err := version.ParseGeneric(kubernetes)
	if err != nil || parsed.Major() != 1 {
		return releases[newest], false
	}
	nearest := min(max(parsed.Minor(), oldest), newest)
	return releases[nearest], nearest == parsed.Minor()
}
