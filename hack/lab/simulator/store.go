package simulator

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
)

// A doc is a JSON object: a request, a stored resource or a reply. Its getters
// give the zero value for what is absent. Keys that begin with "_" are never sent.
type doc map[string]any

func get[T any](d doc, key string) T {
	value, _ := d[key].(T)
	return value
}

func elements[T any](value any) []T {
	if typed, ok := value.([]T); ok {
		return slices.Clone(typed)
	}
	list, _ := value.([]any)
	return each(list, func(v any) T {
		typed, _ := v.(T)
		return typed
	})
}

func (d doc) id() string               { return d.str("id") }
func (d doc) owner() string            { return d.str("project_id") }
func (d doc) str(key string) string    { return get[string](d, key) }
func (d doc) num(key string) int       { return get[int](d, key) }
func (d doc) is(key string) bool       { return get[bool](d, key) }
func (d doc) sub(key string) doc       { return get[doc](d, key) }
func (d doc) strs(key string) []string { return elements[string](d[key]) }
func (d doc) docs(key string) []doc    { return elements[doc](d[key]) }
func (d doc) has(key string) bool {
	_, ok := d[key]
	return ok
}
func (d doc) set(changes doc) { maps.Copy(d, changes) }

// with returns a copy with the changes made.
func (d doc) with(changes doc) doc {
	out := doc{}
	out.set(d)
	out.set(changes)
	return out
}

// public returns a copy without the hidden keys and those named.
func (d doc) public(omit ...string) doc {
	out := d.with(nil)
	maps.DeleteFunc(out, func(key string, _ any) bool { return strings.HasPrefix(key, "_") || slices.Contains(omit, key) })
	return out
}

func (d doc) only(keys ...string) doc {
	out := d.with(nil)
	maps.DeleteFunc(out, func(key string, _ any) bool { return !slices.Contains(keys, key) })
	return out
}

func (d doc) keys() []string { return slices.Sorted(maps.Keys(d)) }

// decoded turns what encoding/json produced into docs and ints.
func decoded(value any) any {
	switch v := value.(type) {
	case map[string]any:
		for key := range v {
			v[key] = decoded(v[key])
		}
		return doc(v)
	case []any:
		return each(v, decoded)
	case float64:
		if v == float64(int(v)) {
			return int(v)
		}
	}
	return value
}

// each and keep never return nil, which would be sent as null.
func each[T, U any](list []T, f func(T) U) []U {
	out := make([]U, len(list))
	for i, item := range list {
		out[i] = f(item)
	}
	return out
}

func keep[T any](list []T, f func(T) bool) []T {
	out := []T{}
	for _, item := range list {
		if f(item) {
			out = append(out, item)
		}
	}
	return out
}

func without(list []string, item string) []string {
	return keep(list, func(s string) bool { return s != item })
}

func first(list []doc) doc {
	if len(list) == 0 {
		return nil
	}
	return list[0]
}

func oneOf(value string, choices ...string) bool { return slices.Contains(choices, value) }

func orNull(s string) any {
	if s == "" {
		return nil
	}
	return s
}

// A table holds one kind of resource, oldest first.
type table struct {
	rows []doc
	byID map[string]doc
	gone []doc // what a stale list may still show
}

// replicaLag is how far behind a stale list is.
const replicaLag = 250 * time.Millisecond

func (c *Cloud) table(kind string) *table {
	if c.tables[kind] == nil {
		c.tables[kind] = &table{byID: map[string]doc{}}
	}
	return c.tables[kind]
}

func (c *Cloud) find(kind, id string) doc { return c.table(kind).byID[id] }

// where returns the rows that have each of the given keys and values.
func (c *Cloud) where(kind string, pairs ...string) []doc {
	return keep(c.table(kind).rows, func(d doc) bool {
		for pair := range slices.Chunk(pairs, 2) {
			if d.str(pair[0]) != pair[1] {
				return false
			}
		}
		return true
	})
}

// insert stores a row. If the call is then refused, the row is taken out again.
func (r *request) insert(kind string, d doc) doc {
	if d.id() == "" {
		d["id"] = uuid.NewString()
	}
	d["_born"] = time.Now()
	t := r.table(kind)
	t.rows, t.byID[d.id()] = append(t.rows, d), d
	r.undo = append(r.undo, func() { t.forget(d) })
	return d
}

func (t *table) forget(d doc) {
	delete(t.byID, d.id())
	t.rows = slices.DeleteFunc(t.rows, func(row doc) bool { return row.id() == d.id() })
}

func (c *Cloud) remove(kind string, rows ...doc) {
	t := c.table(kind)
	for _, d := range rows {
		if t.byID[d.id()] != nil {
			t.forget(d)
			d["_died"], c.deleted[d.id()] = time.Now(), get[time.Time](d, "_born")
			t.gone = append(keep(t.gone, func(d doc) bool { return recent(d, "_died") }), d)
		}
	}
}

func recent(d doc, event string) bool { return time.Since(get[time.Time](d, event)) < replicaLag }

// listed returns the rows that a list call starts from.
func (r *request) listed(kind string) []doc {
	t := r.table(kind)
	if !r.stale || r.query.Has("marker") {
		return slices.Clone(t.rows)
	}
	ghosts := keep(t.gone, func(d doc) bool { return recent(d, "_died") })
	return keep(append(ghosts, t.rows...), func(d doc) bool { return !recent(d, "_born") })
}

// Each service writes time in its own way.
const (
	zulu    = "2006-01-02T15:04:05Z"
	seconds = "2006-01-02T15:04:05"
	micros  = "2006-01-02T15:04:05.000000"
)

func now(layout string) string { return time.Now().UTC().Format(layout) }

func hexID() string { return strings.ReplaceAll(uuid.NewString(), "-", "") }
