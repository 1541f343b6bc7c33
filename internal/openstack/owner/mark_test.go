package owner_test

import (
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
)

const text = "openstack-talos cluster=demo id=0123456789ab"

func demo() owner.ID { return owner.ID{Name: "demo", ClusterID: "0123456789ab"} }

// Clusters in the field bear these texts.
func TestTheStoredForms(t *testing.T) {
	for got, want := range map[string]string{
		demo().String(): text, demo().With("role", "node", "provider", ""): text + " role=node provider=",
		demo().Tag(): "openstack-talos:0123456789ab", demo().CloudName(): "demo-0123456789ab",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestFactsAreReadBack(t *testing.T) {
	marked := demo().With("role", "service", "service", "default/web", "empty", "", "later", "a=b")
	for key, want := range map[string]string{"role": "service", "service": "default/web", "empty": "", "later": "a=b", "absent": ""} {
		if got := owner.Attribute(marked, key); got != want || !demo().On(marked) {
			t.Errorf("%s is %q, want %q", key, got, want)
		}
	}
}

func TestOnlyTheExactFormIsTheMark(t *testing.T) {
	if !demo().On(text) {
		t.Error("the mark is not recognised")
	}
	for _, like := range []string{
		"", text + " ", " " + text, text + "\n", text + "0", text[:len(text)-1], strings.ToUpper(text), "copy of " + text,
		text + " (copy)", text + " =x", text + "  role=api", strings.Replace(text, "demo", "Demo", 1), strings.Replace(text, "demo", "demo2", 1),
		strings.ReplaceAll(text, " ", "\t"), "openstack-talos id=0123456789ab cluster=demo",
	} {
		if demo().On(like) {
			t.Errorf("%q passes for the mark", like)
		}
	}
	for _, blank := range []string{"", "openstack-talos cluster= id="} {
		if (owner.ID{}).On(blank) {
			t.Errorf("the empty mark owns %q", blank)
		}
	}
}
