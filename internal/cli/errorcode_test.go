package cli

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/openstack/lease"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// expectCodes demands that all of stderr is JSON lines, and that its errors have these codes.
func expectCodes(t *testing.T, stderr string, want ...api.ErrorCode) {
	t.Helper()
	var got []api.ErrorCode
	for line := range strings.Lines(stderr) {
		var event api.Event
		if err := json.Unmarshal([]byte(line), &event); err != nil {
			t.Fatalf("%v in %s", err, stderr)
		}
		if event.Kind == api.EventError {
			got = append(got, event.Code)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %s, want %s in %s", got, want, stderr)
	}
}

func TestBadInputHasACodeInJSON(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("OS_CLIENT_CONFIG_FILE", "clouds.yaml")
	const valid = "apiVersion: openstack-talos/v1\nkind: Cluster\nname: demo\ncontrolPlane: {flavor: a}\n"
	for name, text := range map[string]string{
		"cluster.yaml": valid + "cloud: none", "typos.yaml": valid + "a: 1\nb: 2", "clouds.yaml": "clouds: {}",
		"patched.yaml": valid + "talos: {patches: [{machine: {type: worker}}]}", "kept.yaml": valid + "deletionProtection: true",
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for line, want := range map[string][]api.ErrorCode{
		"plan --nope -o json":              {api.ErrorBadUsage},
		"plna --output=json":               {api.ErrorBadUsage},
		"node replace a -ojson":            {api.ErrorBadUsage},
		"plan -o json --timeout -1s":       {api.ErrorBadUsage},
		"plan -o json -f none.yaml":        {api.ErrorInvalidFile},
		"plan -o json -f typos.yaml":       {api.ErrorInvalidFile, api.ErrorInvalidFile},
		"validate -o json -f patched.yaml": {api.ErrorInvalidFile},
		"plan -o json":                     {api.ErrorInvalidLogin},
		"down -o json -f kept.yaml":        {api.ErrorDeletionProtected},
	} {
		t.Run(line, func(t *testing.T) {
			_, _, stderr := runOffline(t, Kubectl, strings.Fields(line)...)
			expectCodes(t, stderr, want...)
		})
	}
}

func TestEachErrorOfARunKeepsItsCode(t *testing.T) {
	run := func(ctx context.Context, flags string, body func(context.Context, *app) error) string {
		_, _, stderr := probe{ctx: ctx, body: body}.run("probe -o json " + flags)
		return stderr
	}
	several := func(ctx context.Context, a *app) error {
		a.secrets.Add("the lease")
		return outcome(ctx, ops.Logged{Err: ops.Unchanged{Err: errors.Join(io.EOF, a.confirm(ctx, "Reboot?"), lease.ErrHeld)}}, "")
	}
	expectCodes(t, run(t.Context(), "", several), api.ErrorFailed, api.ErrorNotConfirmed, api.ErrorLeaseHeld)

	waiting := func(ctx context.Context, _ *app) error {
		<-ctx.Done()
		return ctx.Err()
	}
	expectCodes(t, run(t.Context(), "--timeout 1ms", waiting), api.ErrorTimedOut)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	expectCodes(t, run(cancelled, "", waiting), api.ErrorInterrupted)
	expectCodes(t, run(cancelled, "", several), api.ErrorInterrupted)
}
