package problem

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestCauseAndNextStep(t *testing.T) {
	full := New("no flavor %q", "m1").Next("Choose %s.", "another")
	for name, c := range map[string]struct {
		err               error
		cause, next, line string
	}{
		"plain":     {errors.New("broken"), "broken", "", "broken"},
		"no step":   {New("broken"), "broken", "", "broken"},
		"whole":     {full, `no flavor "m1"`, "Choose another.", `no flavor "m1". Choose another.`},
		"wrapped":   {fmt.Errorf("pool a: %w", full), `pool a: no flavor "m1"`, "Choose another.", `pool a: no flavor "m1". Choose another.`},
		"flattened": {errors.New(full.Error()), `no flavor "m1"`, "Choose another.", `no flavor "m1". Choose another.`},
		"two steps": {New("%w", full).Next("Or wait."), `no flavor "m1"`, "Choose another.\n  Or wait.", "no flavor \"m1\". Choose another.\n  Or wait."},
	} {
		got := []string{Cause(c.err), NextStep(c.err), OneLine(c.err)}
		if want := []string{c.cause, c.next, c.line}; !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestAUsageErrorIsKnownThroughWrapping(t *testing.T) {
	usage := Usage("bad flag")
	for name, c := range map[string]struct {
		err  error
		want bool
	}{
		"nil":              {nil, false},
		"a failure":        {New("broken"), false},
		"itself":           {usage, true},
		"wrapped":          {fmt.Errorf("x: %w", usage), true},
		"inside a failure": {New("x: %w", usage), true},
		"joined":           {errors.Join(errors.New("x"), usage), true},
	} {
		if IsUsage(c.err) != c.want {
			t.Errorf("%s: want %t", name, c.want)
		}
	}
}

func TestSplitTakesApartOnlyWhatWasJoined(t *testing.T) {
	a, b, c := errors.New("a"), errors.New("b"), errors.New("c")
	sentence := fmt.Errorf("%w, since %w", a, b)
	for _, row := range []struct {
		err  error
		want []error
	}{
		{a, []error{a}},
		{errors.Join(a, errors.Join(b, c)), []error{a, b, c}},
		{sentence, []error{sentence}},
	} {
		if got := Split(row.err); !slices.Equal(got, row.want) {
			t.Errorf("%q gives %q", row.err, got)
		}
	}
}

func TestSuggest(t *testing.T) {
	for _, c := range []struct{ given, candidates, want string }{
		{"m1.larg", "m1.small m1.large", `Did you mean "m1.large"?`},
		{"PUBLIC", "private public", `Did you mean "public"?`},
		{"stauts", "start status", `Did you mean "status"?`},
		{"a", "c b b", "Choose from: b, c."},
		{"a", "", "There is none to choose from."},
		{"", "a b c d e f g h i j k l m n", "Choose from: a, b, c, d, e, f, g, h, i, j, k, l and 2 more."},
	} {
		if got := Suggest(c.given, strings.Fields(c.candidates)); got != c.want {
			t.Errorf("%q among %q: got %q, want %q", c.given, c.candidates, got, c.want)
		}
	}
}
