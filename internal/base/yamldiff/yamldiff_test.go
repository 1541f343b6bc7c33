package yamldiff

import (
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/base/redact"
)

func TestAChangeShowsAndItsSecretDoesNot(t *testing.T) {
	for _, c := range [][3]string{
		{`{env: {A: one}}`, `{env: {A: two}}`, "- env.A: [hidden]\n+ env.A: [hidden]"},
		{`{env: {A: one}}`, `{env: {A: one}}`, ""},
		{`{image: "registry/a:v1"}`, `{image: "registry/a:v2"}`, "- image: registry/a:v1\n+ image: registry/a:v2"},
		// Only the new value is known to have come from a variable.
		{`{motto: old-secret}`, `{motto: new-secret}`, "- motto: [hidden]\n+ motto: [hidden]"},
		{`{motto: a old-secret}`, `{motto: a new-secret}`, "- motto: [hidden]\n+ motto: a [hidden]"},
		{`{a: 1, motto: old-secret, size: 7, ip: 192.0.2.10}`, `{a: 1}`, "- ip: 192.0.2.10\n- motto: [hidden]\n- size: 7"},
		{`{list: [old-secret, long.example]}`, `{list: [long.example]}`, "- list[0]: [hidden]\n+ list[0]: long.example\n- list[1]: long.example"},
		{`{a: ""}`, `{a: null}`, "- a: \"\"\n+ a: null"},
	} {
		before, after := redact.Documents([]byte(c[0]))[0], redact.Documents([]byte(c[1]))[0]
		if got := strings.Join(Lines("", before, after, redact.New("new-secret")), "\n"); got != c[2] {
			t.Errorf("%s to %s gives\n%s\nwant\n%s", c[0], c[1], got, c[2])
		}
	}
}
