package roll

import "testing"

func TestNoRollbackOverDataThatMayBeConverted(t *testing.T) {
	for _, c := range []struct {
		talos, before, after string
		want                 bool
	}{
		{"v1.14.1", "3.6.0", "3.7.0", true},
		{"v1.14.1", "3.6.0", "3.6.0", false},
		{"v1.14.1", "3.6.0", "", true},
		{"v1.14.1", "", "3.7.0", true},
		{"v1.13.14", "3.6.0", "", false},
	} {
		if got := mayBeConverted("v1.13.9", c.talos, c.before, c.after); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
