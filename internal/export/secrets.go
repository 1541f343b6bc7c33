package export

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Secrecy overrides the detection of secrets. Each entry is a field, such as addons[0].values.auth.user, and covers
// all that lies below it.
type Secrecy struct {
	Secret, NotSecret []string
	// Fetch gets the charts that tell which values go into a Secret.
	Fetch FetchChart
}

// secretScanner finds the fields that may be secret, and applies the user's overrides.
type secretScanner struct {
	Secrecy
	seen map[string]bool
	// known holds what came by !env or !file, which no flag lets into the tree.
	known *redact.Redactor
	// written holds the file's Helm values, by their field.
	written map[string]any
	// declared are the texts of the fields in Secret, and those that went into a Secret of the cluster.
	// They stay secret where they are copied, as from the CCM to the CSI driver.
	declared []string
	// inSecrets holds the fields that a chart puts into a Secret, whatever their text is now.
	inSecrets map[string]bool
}

func newSecretScanner(secrecy Secrecy, file *spec.Cluster) *secretScanner {
	// The CSI driver inherits some of the CCM's.
	written := map[string]any{"ccm.values": file.CCM.Values, "csi.values": []any{file.CSI.Values, file.CCM.Values}, "cni.values": file.CNI.Values}
	for i, addon := range file.Addons {
		written[fmt.Sprintf("addons[%d].values", i)] = addon.Values
	}
	return &secretScanner{Secrecy: secrecy, seen: map[string]bool{}, inSecrets: map[string]bool{}, known: redact.New(file.Secrets()...), written: written}
}

// finding is one value that may be secret.
type finding struct {
	field string
	// keys lead to it, or to the first list on the way, as a list is only ever merged whole.
	keys  []string
	value any
}

// cursor is the position of a search.
type cursor struct {
	finding
	place  redact.Place
	inList bool
	// byUser tells the user's texts from ours, which are no secret by their place alone.
	byUser func(text string) bool
}

func (s *secretScanner) in(field string, value any, byUser func(string) bool) []finding {
	return s.search(cursor{finding: finding{field: field}, byUser: byUser}, value)
}

// inValues searches Helm values, in which the file's are merged with ours.
func (s *secretScanner) inValues(field string, value any) []finding {
	return s.in(field, value, redact.New(redact.FindAll(s.written[field])...).Knows)
}

// inPatch searches a value that the user wrote in full.
func (s *secretScanner) inPatch(field string, value any) []finding {
	return s.in(field, value, func(string) bool { return true })
}

// inDefaults searches what we generate, or what a chart comes with.
func (s *secretScanner) inDefaults(field string, value any) []finding {
	return s.in(field, value, func(string) bool { return false })
}

// override returns what --secret or --not-secret says of a field, and records that the field exists.
func (s *secretScanner) override(field string) (secret, given bool) {
	s.seen[field] = true
	secret = slices.Contains(s.Secret, field)
	return secret, secret || slices.Contains(s.NotSecret, field)
}

func (s *secretScanner) search(at cursor, value any) (found []finding) {
	var secret bool
	switch value := value.(type) {
	case object:
		for _, key := range sortedKeys(value) {
			found = append(found, s.search(at.below(value, key), value[key])...)
		}
		secret = value["kind"] == "Secret" && (value["data"] != nil || value["stringData"] != nil)
	case []any:
		for i, entry := range value {
			next := at
			next.field, next.inList = fmt.Sprintf("%s[%d]", at.field, i), true
			next.place = at.place.Entry(value, i)
			found = append(found, s.search(next, entry)...)
		}
	default:
		text := fmt.Sprint(value)
		secret = s.known.Secret(at.place, value) || at.place.Open(value) && at.byUser(text) || slices.Contains(s.declared, text) || s.inSecrets[at.field]
	}
	if said, given := s.override(at.field); given {
		// A field below that the user calls secret stays so.
		found = slices.DeleteFunc(found, func(f finding) bool { return !slices.Contains(s.Secret, f.field) && !s.holdsKnown(f.value) })
		secret = said || len(found) == 0 && s.holdsKnown(value)
		if said {
			s.declared = append(s.declared, textsOf(value)...)
		}
	}
	if secret {
		return []finding{{at.field, at.keys, value}}
	}
	return found
}

func (s *secretScanner) holdsKnown(value any) bool {
	return slices.ContainsFunc(textsOf(value), s.known.Knows)
}

func (at cursor) below(parent object, key string) cursor {
	at.field += "." + key
	if !at.inList {
		at.keys = append(slices.Clone(at.keys), key)
	}
	at.place = at.place.Field(parent, key)
	return at
}

// withhold moves what was found out of values, into the mapping that it returns.
func withhold(values object, found []finding) object {
	withheld := object{}
	for _, f := range found {
		if len(f.keys) == 0 {
			maps.Copy(withheld, values)
			clear(values)
			continue
		}
		parents, last := f.keys[:len(f.keys)-1], f.keys[len(f.keys)-1]
		from := ensureMap(values, parents...)
		if value, there := from[last]; there {
			ensureMap(withheld, parents...)[last] = value
			delete(from, last)
		}
	}
	return withheld
}

// checkOverrides returns an error for each override that matched no field, since a typo would leak a secret.
func (s *secretScanner) checkOverrides() error {
	var errs []error
	for _, field := range slices.Concat(s.Secret, s.NotSecret) {
		if !s.seen[field] {
			errs = append(errs, problem.Usage("%q is in none of the values, patches or manifests of this export", field).
				Next("Give --secret and --not-secret a field such as addons[0].values.auth.user."))
		}
	}
	return errors.Join(errs...)
}
