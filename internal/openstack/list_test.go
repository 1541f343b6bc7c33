package openstack

import (
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

func TestChoose(t *testing.T) {
	items := [][2]string{{"1", "small"}, {"2", "twin"}, {"3", "twin"}, {"4", "1"}, {"5", ""}}
	for given, want := range map[string]string{
		"small":    "1",
		"3":        "3",
		"1":        "1",
		"twin":     `2 are named "twin". Give the ID of the flavor that you mean: 2, 3.`,
		"smal":     `this cloud has no flavor "smal". Did you mean "small"?`,
		"enormous": `this cloud has no flavor "enormous". Choose from: 1, 5, small, twin.`,
	} {
		item, err := Choose("flavor", given, items, func(item [2]string) (id, name string) { return item[0], item[1] })
		got := item[0]
		if err != nil {
			got = problem.OneLine(err)
		}
		if got != want || err != nil && !problem.IsUsage(err) {
			t.Errorf("%q: got %q, want %q", given, got, want)
		}
	}
}
