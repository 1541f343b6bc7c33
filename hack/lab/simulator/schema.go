package simulator

import (
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"unicode/utf8"

	"github.com/google/uuid"
)

// A schema says which fields a request may hold.
type schema map[string]field

type field struct {
	valid                                func(any) bool
	fallback                             any
	required, fixed, nullable, adminOnly bool
	since                                int // the first microversion that has it
}

func (f field) or(value any) field {
	f.fallback = value
	return f
}
func (f field) needed() field {
	f.required = true
	return f
}
func (f field) once() field {
	f.fixed = true
	return f
}
func (f field) null() field {
	f.nullable = true
	return f
}
func (f field) forAdmin() field {
	f.adminOnly = true
	return f
}
func (f field) from(version int) field {
	f.since = version
	return f
}

func typed[T any](valid func(T) bool) field {
	return field{valid: func(value any) bool {
		v, ok := value.(T)
		return ok && valid(v)
	}}
}

func anything() field { return field{valid: func(any) bool { return true }} }
func boolean() field  { return typed(func(bool) bool { return true }) }
func object() field   { return typed(func(doc) bool { return true }) }
func anID() field     { return typed(func(s string) bool { return uuid.Validate(s) == nil }) }
func label() field    { return text(0, 255).or("") }

func text(least, most int) field {
	return typed(func(s string) bool {
		n := utf8.RuneCountInString(s)
		return least <= n && n <= most
	})
}

func number(least, most int) field { return typed(func(n int) bool { return least <= n && n <= most }) }

func choice(choices ...string) field {
	return typed(func(s string) bool { return slices.Contains(choices, s) })
}

func anAddress() field {
	return typed(func(s string) bool {
		_, err := netip.ParseAddr(s)
		return err == nil
	})
}

func aCIDR() field { return typed(func(s string) bool { return prefixOf(s).IsValid() }) }

func listOf(item field) field {
	return typed(func(list []any) bool { return !slices.ContainsFunc(list, func(v any) bool { return !item.valid(v) }) }).or([]any{})
}

func (s schema) nested() field {
	return typed(func(d doc) bool {
		problem, _ := s.check(d, true, 0)
		return problem == fine
	})
}

func (s schema) with(more schema) schema {
	out := maps.Clone(s)
	maps.Copy(out, more)
	return out
}

type problem int

const (
	fine problem = iota
	unknownField
	missingField
	fixedField
	badValue
)

// check returns the first problem and its field. Each service words it in its own way.
func (s schema) check(in doc, creating bool, version int) (problem, string) {
	for _, key := range in.keys() {
		switch f, known := s[key]; {
		case !known || f.since > version:
			return unknownField, key
		case f.fixed && !creating:
			return fixedField, key
		case in[key] == nil && f.nullable:
		case !f.valid(in[key]):
			return badValue, key
		}
	}
	for _, key := range slices.Sorted(maps.Keys(s)) {
		if creating && s[key].required && in[key] == nil {
			return missingField, key
		}
	}
	return fine, ""
}

// filled returns the input with every absent field at its default.
func (s schema) filled(in doc) doc {
	out := in.with(nil)
	for key, f := range s {
		if out[key] == nil {
			out[key] = f.fallback
		}
	}
	return out
}

// prefixOf reads a CIDR or a bare address. The result is not valid if the text is neither.
func prefixOf(s string) netip.Prefix {
	if address, err := netip.ParseAddr(s); err == nil {
		return netip.PrefixFrom(address, address.BitLen())
	}
	prefix, _ := netip.ParsePrefix(s)
	return prefix
}

func addressOf(s string) netip.Addr { return prefixOf(s).Addr() }

// quoted renders a value for a message.
func quoted(value any) string {
	if s, ok := value.(string); ok {
		return s
	}
	data, _ := json.Marshal(value)
	return string(data)
}
