package shell

import "testing"

func TestQuote(t *testing.T) {
	for text, want := range map[string]string{
		"dir/cluster.yaml": "dir/cluster.yaml",
		"":                 "''",
		"my cluster":       "'my cluster'",
		"$HOME;*":          "'$HOME;*'",
		"it's":             `'it'\''s'`,
		"line\n":           "'line\n'",
	} {
		if got := Quote(text); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}
