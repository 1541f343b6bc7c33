package owner_test

import (
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
)

// Anyone in the project can write a description, and what passes for our mark is deleted by down.
func FuzzOnlyTheExactMarkIsOurs(f *testing.F) {
	for _, seed := range []string{
		"", text, text + " ", text + "0", text + " role=api a=b=c", text + " =a", text + "\n", strings.ToUpper(text), text + " id=other",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, description string) {
		found, attributes, ok := owner.Parse(description)
		if ok && !strings.HasPrefix(description+" ", found.String()+" ") {
			t.Fatalf("%q was read as %q", description, found)
		}
		if demo().On(description) != (ok && strings.HasPrefix(description+" ", text+" ")) {
			t.Fatalf("%q is ours: %v", description, demo().On(description))
		}
		for key, value := range attributes {
			if marked := found.With(key, value); !found.On(marked) || owner.Attribute(marked, key) != value {
				t.Fatalf("%q does not survive writing", marked)
			}
		}
	})
}
