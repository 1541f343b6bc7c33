package talos

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestBoot(t *testing.T) {
	waiting := []Service{{Name: "etcd", State: "Preparing"}, {Name: "kubelet", State: "Waiting", LastEvent: "no time"}}
	for _, test := range []struct {
		boot            Boot
		text            string
		done, goingDown bool
	}{
		{boot: Boot{}, text: "starting"},
		{boot: Boot{Stage: runtime.MachineStageRunning}, text: "running", done: true},
		{boot: Boot{Stage: runtime.MachineStageUpgrading}, text: "upgrading", goingDown: true},
		{boot: Boot{Stage: runtime.MachineStageResetting}, text: "resetting", goingDown: true},
		{
			boot: Boot{Stage: runtime.MachineStageBooting, Waiting: waiting},
			text: "booting, and waits for the service etcd (Preparing), the service kubelet (no time)",
		},
	} {
		if b := test.boot; b.String() != test.text || b.Done() != test.done || b.GoingDown() != test.goingDown {
			t.Errorf("%s: got %q, done %t, going down %t", test.text, b, b.Done(), b.GoingDown())
		}
	}
}

func TestIsUp(t *testing.T) {
	for _, test := range []struct {
		state  string
		health *machine.ServiceHealth
		up     bool
	}{
		{"Running", &machine.ServiceHealth{Healthy: true}, true},
		{"Running", &machine.ServiceHealth{Unknown: true}, true},
		{"Running", &machine.ServiceHealth{}, false},
		{"Waiting", &machine.ServiceHealth{Unknown: true}, false},
		{"Finished", nil, true},
		{"Skipped", nil, true},
		{"Failed", nil, false},
	} {
		if got := isUp(&machine.ServiceInfo{State: test.state, Health: test.health}); got != test.up {
			t.Errorf("%s with health %v: up is %t", test.state, test.health, got)
		}
	}
}

func TestErrors(t *testing.T) {
	for _, test := range []struct {
		err             error
		reason          string
		transient, busy bool
	}{
		{err: status.Error(codes.Unavailable, "refused"), reason: "refused", transient: true},
		{err: fmt.Errorf("call: %w", status.Error(codes.Aborted, "aborted")), reason: "aborted", transient: true},
		{err: context.DeadlineExceeded, reason: "context deadline exceeded", transient: true},
		{err: status.Error(codes.FailedPrecondition, "locked"), reason: "locked", busy: true},
		{err: status.Error(codes.PermissionDenied, "not allowed"), reason: "not allowed"},
		{err: errors.New("plain"), reason: "plain"},
	} {
		if Reason(test.err) != test.reason || Transient(test.err) != test.transient || Busy(test.err) != test.busy {
			t.Errorf("%v: got %q, transient %t, busy %t", test.err, Reason(test.err), Transient(test.err), Busy(test.err))
		}
	}
}
