// Package yamldiff owns how a plan shows the difference between two documents:
// value by value, and without those that may be secret.
package yamldiff

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
)

// longestRemoved is the length up to which a value that the file no longer has is shown.
const longestRemoved = 7

// leaf is one value of a document: as it is, as it may be shown, and as it is shown if it was secret once.
type leaf struct{ value, shown, withheld string }

func (l leaf) hidden() bool { return l.shown != l.value }

func leavesOf(document any, secrets *redact.Redactor) map[string]leaf {
	leaves := map[string]leaf{}
	redact.Walk(document, "", func(path string, at redact.Place, value any) {
		if value == nil {
			leaves[path] = leaf{"null", "null", "null"}
		} else {
			leaves[path] = leaf{fmt.Sprint(value), secrets.Value(at, value), secrets.Value(at.Opened(), value)}
		}
	})
	return leaves
}

// Lines lists the values that differ between two documents of redact.Documents, as "- path: old" and
// "+ path: new", with prefix before each path. A document that is not there is nil. Values are compared
// before they are hidden, so a change of a secret shows too.
func Lines(prefix string, before, after any, secrets *redact.Redactor) (lines []string) {
	old, fresh := leavesOf(before, secrets), leavesOf(after, secrets)
	paths := slices.AppendSeq(slices.Collect(maps.Keys(old)), maps.Keys(fresh))
	wanted := redact.Texts(after)
	for _, path := range pick.Distinct(paths) {
		was, had := old[path]
		is, has := fresh[path]
		if path == "" || had == has && was.value == is.value {
			continue
		}
		// The file says only which of today's values came from a variable. An earlier one is as secret as
		// its successor, and may have been secret if it has none. In a list, it may have only moved.
		succeeded := has && !strings.HasSuffix(path, "]")
		if doubtful := is.hidden() || !succeeded && !harmless(was.value); doubtful && !wanted[was.value] {
			was.shown = was.withheld
		}
		name := redact.New().Text(strings.TrimPrefix(prefix+"."+path, "."))
		if had {
			lines = append(lines, "- "+name+": "+cmp.Or(was.shown, `""`))
		}
		if has {
			lines = append(lines, "+ "+name+": "+cmp.Or(is.shown, `""`))
		}
	}
	return lines
}

func harmless(value string) bool {
	address, _, _ := strings.Cut(strings.TrimPrefix(value, "!"), "/")
	_, err := netip.ParseAddr(address)
	return err == nil || len(value) <= longestRemoved
}
