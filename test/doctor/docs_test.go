//go:build linux

package doctor

import (
	"os"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/diagnose/doctor"
	"github.com/openstack-talos/openstack-talos/test/must"
)

func TestEveryCodeIsDocumented(t *testing.T) {
	page := string(must.Value(os.ReadFile("../../docs/verify.md")))
	for _, code := range doctor.Codes() {
		if !strings.Contains(page, "| `"+string(code)+"` |") {
			t.Errorf("docs/verify.md has no row for %s", code)
		}
	}
}
