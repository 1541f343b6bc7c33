//go:build linux

package doctor

import (
	"os"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/diagnose/doctor"
)

func TestEveryCodeIsDocumented(t *testing.T) {
	pages := string(must(os.ReadFile("../../docs/doctor.md"))) + string(must(os.ReadFile("../../docs/verify.md")))
	for _, code := range doctor.Codes() {
		if !strings.Contains(pages, "`"+string(code)+"`") {
			t.Errorf("no page has a row for %s", code)
		}
	}
}
