package doctor

import (
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/pkg/api"
)

func TestReadConsole(t *testing.T) {
	const (
		boot    = "[0.0] Linux version 6.18"
		lookup  = `[talos] failed looking up "time.cloudflare.com", ignored`
		noTime  = "[talos] time query error with server"
		clock   = "[talos] adjusting time (jump) by 1s"
		noImage = "[talos] failed to pull image"
	)
	for _, test := range []struct {
		name   string
		lines  []string
		synced bool
		want   api.Code
	}{
		{name: "empty"},
		{name: "no disk", lines: []string{"SeaBIOS", "No bootable device."}, want: api.BootFailed},
		{name: "a late panic", lines: []string{boot, "[talos] machine is running and ready", "Kernel panic - not syncing"}, want: api.BootFailed},
		{name: "a panic of an earlier boot", lines: []string{boot, "Kernel panic - not syncing", boot}},
		{name: "maintenance", lines: []string{boot, "[talos] entering maintenance service"}, want: api.NoConfig},
		{name: "no DNS", lines: []string{boot, lookup}, want: api.NoDNS},
		{name: "the last line decides", lines: []string{boot, lookup, noTime}, want: api.NoTimeSync},
		{name: "the boot went past it", lines: []string{boot, lookup, noTime, clock}},
		{name: "the node says that it did", lines: []string{boot, noTime}, synced: true},
		{name: "no image", lines: []string{boot, noTime, clock, noImage}, want: api.ImagePullFailed},
		{name: "no name of the registry", lines: []string{boot, clock, noImage + ": lookup ghcr.io"}, want: api.NoDNS},
	} {
		got, line := readConsole(strings.Join(test.lines, "\n"), test.synced)
		if got != test.want || got != "" && line != test.lines[len(test.lines)-1] {
			t.Errorf("%s: got %q from the line %q, want %q", test.name, got, line, test.want)
		}
	}
}
