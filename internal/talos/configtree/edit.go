package configtree

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Edit is one step from a config to another. The edits of a Diff apply in any order and grouping.
type Edit struct {
	header map[string]any
	at     place
	key    string
	// Clear removes what is there.
	Clear bool
	// Value is then merged in, unless it is nil. A list is appended.
	Value any
}

// Field names what an edit changes, such as machine.time.servers or ResolverConfig.
func (e Edit) Field() string { return e.at.String() }

// String is Field with the document's name.
func (e Edit) String() string {
	if name, named := e.header["name"]; named {
		return fmt.Sprintf("%s(%v)%s", e.at[0], name, strings.TrimPrefix(e.Field(), e.at[0]))
	}
	return e.Field()
}

// Under reports whether an edit is at or below one of the fields.
func (e Edit) Under(fields ...string) bool {
	return slices.ContainsFunc(fields, func(field string) bool { return strings.HasPrefix(e.Field()+".", field+".") })
}

// Section returns the first keys of an edit's place, for which the document counts as one.
func (e Edit) Section(depth int) string {
	return textOf([]any{e.header, e.at[:min(depth, len(e.at))]})
}

// Key is equal for equal edits. It may hold secrets.
func (e Edit) Key() string { return e.key }

// replaced are the fields that Talos replaces as a whole.
var replaced = []string{"cluster.apiServer.auditPolicy", "cluster.network.podSubnets", "cluster.network.serviceSubnets"}

// Diff returns the edits after which from means the same as to.
func Diff(from, to Config) (edits []Edit) {
	for _, document := range to {
		e := Edit{header: headerOf(document), at: placeOf(document)}
		before := from.find(document)
		// A part of another kind of document may mean something else than the whole.
		if before == nil && e.at[0] == "ExtensionServiceConfig" {
			before = e.header
		}
		if before == nil {
			edits = append(edits, e.set(document))
		} else {
			edits = append(edits, e.diff(before, document)...)
		}
	}
	for _, document := range from {
		if to.find(document) == nil {
			edits = append(edits, Edit{header: headerOf(document), at: placeOf(document), Clear: true})
		}
	}
	for i, e := range edits {
		edits[i].key = textOf([]any{e.header, e.at, e.Clear, e.Value})
	}
	return edits
}

func (e Edit) set(value any) Edit {
	e.Value = value
	return e
}

// diff returns the edits at and below e's place.
func (e Edit) diff(from, to any) (edits []Edit) {
	_, isSet := sets[e.Field()]
	switch before, after := fields(from), fields(to); {
	case e.at.same(from, to):
		return nil
	case isSet:
		return e.diffSet(entries(from), entries(to))
	case to != nil && slices.Contains(replaced, e.Field()):
		return []Edit{e.set(to)}
	// Of a section that goes, each field goes by itself, so that later edits of the file still reach the others.
	case len(after) > 0 && (from == nil || before != nil), before != nil && (after != nil || to == nil && e.at.child("").isSection()):
		for _, key := range keysOf(before, after) {
			edits = append(edits, Edit{header: e.header, at: e.at.child(key)}.diff(before[key], after[key])...)
		}
		return edits
	}
	if before, after := entries(from), entries(to); len(before) > 0 && len(after) > len(before) && textOf(before) == textOf(after[:len(before)]) {
		return []Edit{e.set(after[len(before):])}
	}
	// A merge appends to a list, and takes an empty text for none.
	e.Clear = from != nil && (to == nil || to == "" || !isScalar(from) || !isScalar(to))
	return []Edit{e.set(to)}
}

func isScalar(value any) bool { return fields(value) == nil && entries(value) == nil }

// diffSet gives each entry an edit of its own.
func (e Edit) diffSet(from, to []any) (edits []Edit) {
	lacking := func(list, others []any) []any {
		return slices.DeleteFunc(slices.Clone(list), func(entry any) bool {
			return slices.ContainsFunc(others, func(other any) bool { return textOf(other) == textOf(entry) })
		})
	}
	key, gone, added := sets[e.Field()], lacking(from, to), lacking(to, from)
	if key == "" && len(gone) > 0 {
		if e.Clear = true; len(to) > 0 {
			e.Value = to
		}
		return []Edit{e}
	}
	for _, entry := range gone {
		value := []any{map[string]any{key: fields(entry)[key], directive: "delete"}}
		// Its successor must follow in the same patch, or the two would be merged.
		if i := slices.IndexFunc(added, func(other any) bool { return fields(other)[key] == fields(entry)[key] }); i >= 0 {
			value, added = append(value, added[i]), slices.Delete(added, i, i+1)
		}
		edits = append(edits, e.set(value))
	}
	for i, entry := range added {
		if len(lacking(added[i:i+1], added[:i])) > 0 {
			edits = append(edits, e.set([]any{entry}))
		}
	}
	return edits
}

const directive = "$patch"

// Patches returns the edits as two patches, which apply in this order. Either may be empty. The first
// only makes room for the second, as one patch cannot both remove a field and set it.
func Patches(edits []Edit) (room, main Config) {
	for _, e := range edits {
		removal := map[string]any{directive: "delete"}
		switch {
		case e.Value == nil:
			main = main.with(e, removal)
		case e.Clear:
			room, main = room.with(e, removal), main.with(e, e.Value)
		default:
			main = main.with(e, e.Value)
		}
	}
	return room, main
}

// with writes a value at an edit's place.
func (c Config) with(e Edit, value any) Config {
	parent := c.find(e.header)
	if parent == nil {
		parent = maps.Clone(e.header)
		c = append(c, parent)
	}
	if len(e.at) == 1 {
		maps.Copy(parent, fields(value))
		return c
	}
	last := len(e.at) - 1
	for _, key := range e.at[1:last] {
		if parent[key] == nil {
			parent[key] = map[string]any{}
		}
		parent = fields(parent[key])
	}
	if earlier := entries(parent[e.at[last]]); earlier != nil {
		value = slices.Concat(earlier, entries(value))
	}
	parent[e.at[last]] = value
	return c
}

// Deletes reports whether an edit removes the entry of a list that has that name.
func (e Edit) Deletes(name string) bool {
	list := entries(e.Value)
	return len(list) == 1 && fields(list[0])[directive] != nil && fields(list[0])[sets[e.Field()]] == name
}
