package roll

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
)

const (
	// So many failures in a row are no accident, and end a wait.
	renderAttempts, kubeletAttempts = 3, 5
	// An edit that only spells out a default renders as before. It is taken for one once Talos has
	// reported no failure for quietTime, or for retryTime if it may be pausing after an earlier one.
	quietTime, retryTime = 30 * time.Second, 100 * time.Second
	// reactionTime is the least that is given to an edit of which the node shows nothing, such as one of its network.
	reactionTime = 2 * time.Second
)

// observation is what Talos says of a node at one moment.
type observation struct {
	talos.Rendering
	config   config.Provider
	failures []talos.RenderFailure
	kubelet  talos.Kubelet
}

func observe(ctx context.Context, machine talos.Node) (now observation, err error) {
	if now.config, err = machine.Config(ctx); err != nil {
		return now, err
	}
	if now.Rendering, err = machine.Rendering(ctx); err != nil {
		return now, err
	}
	if now.failures, err = machine.RenderFailures(ctx); err != nil {
		return now, err
	}
	now.kubelet, err = machine.Kubelet(ctx)
	return now, err
}

// failuresSince counts the attempts that have failed since an earlier observation.
func (o observation) failuresSince(earlier observation) int {
	return len(slices.DeleteFunc(slices.Clone(o.failures), func(failure talos.RenderFailure) bool { return slices.Contains(earlier.failures, failure) }))
}

// lastFailure is Talos's own cause, without the secrets that it may quote.
func (o observation) lastFailure() string {
	text, err := o.config.Bytes()
	if err != nil || len(o.failures) == 0 {
		return "see `talosctl logs controller-runtime`"
	}
	return machineconfig.Hide(o.failures[len(o.failures)-1].Cause, text)
}

// lack names something of the config that is missing from its rendering, or returns "".
func (o observation) lack() string {
	machine := o.config.Machine()
	if o.Kubelet == nil || o.Kubelet.Image != machine.Kubelet().Image() {
		return "the kubelet"
	}
	args := machine.Kubelet().ExtraArgs()
	for _, name := range slices.Sorted(maps.Keys(args)) {
		for _, value := range args[name] {
			// Talos overwrites the credential provider's arguments.
			if !slices.Contains(o.Kubelet.Args, "--"+name+"="+value) && !strings.HasPrefix(name, "image-credential-provider-") {
				return "the kubelet's argument " + name
			}
		}
	}
	extra := machine.Kubelet().ExtraConfig()
	for _, key := range slices.Sorted(maps.Keys(extra)) {
		if _, found := o.Kubelet.Config[key]; !found && !isEmpty(extra[key]) {
			return "the kubelet's setting " + key
		}
	}
	if !machine.Type().IsControlPlane() {
		return ""
	}
	disabled := map[string]bool{
		k8s.ControllerManagerID: machine.Controlplane().ControllerManager().Disabled(),
		k8s.SchedulerID:         machine.Controlplane().Scheduler().Disabled(),
	}
	for _, pod := range []string{k8s.APIServerID, k8s.ControllerManagerID, k8s.SchedulerID} {
		if o.Versions[pod] == "" && !disabled[pod] || slices.Contains(o.Stale, pod) {
			return "the pod " + pod
		}
	}
	return ""
}

// isEmpty reports whether a value is one that a rendering leaves out.
func isEmpty(value any) bool {
	v := reflect.ValueOf(value)
	return !v.IsValid() || v.IsZero() || (v.Kind() == reflect.Map || v.Kind() == reflect.Slice) && v.Len() == 0
}

// effect follows a node until it shows that it runs its config. The zero value suits a node that has just booted.
type effect struct {
	// before is the node just before a config was applied, and programs are those that this gave other settings.
	before   *observation
	programs []string
	// excused is for a node that was unhealthy before. It has only to render its config, as far as it did until then.
	excused bool

	// first and last are the observations since then, and quietSince is when one last showed a new failure.
	first, last *observation
	quietSince  time.Time
}

// check says what the node does not show yet. With an error, waiting will not help.
func (e *effect) check(ctx context.Context, machine talos.Node, name string) (string, error) {
	booting, err := Booting(ctx, machine, name)
	if e.excused {
		booting = ""
	} else if err != nil {
		return "", err
	}
	now, err := observe(ctx, machine)
	if err != nil {
		return cmp.Or(booting, name+": "+talos.Reason(err)), nil
	}
	pending, err := e.judge(now, time.Now())
	return cmp.Or(booting, pending), err
}

func (e *effect) judge(now observation, at time.Time) (string, error) {
	if e.last == nil || now.failuresSince(*e.last) > 0 {
		e.quietSince = at
	}
	e.first, e.last = cmp.Or(e.first, &now), &now
	lack := now.lack()
	if e.excused && lack != "" && (e.before == nil || e.before.lack() != "") {
		return "", nil
	}
	if (lack != "" || e.before != nil) && now.failuresSince(*e.first) >= renderAttempts {
		return "", problem.New("Talos cannot render its config: %s", now.lastFailure())
	}
	if lack != "" {
		return "Talos has not rendered " + lack, nil
	}
	if pending := e.unseen(now, at.Sub(e.quietSince)); pending != "" || e.excused {
		return pending, nil
	}
	// Talos is asked, as a Node stays Ready for most of a minute after its kubelet has ended.
	switch {
	case now.kubelet.Crashes >= kubeletAttempts:
		return "", problem.New("its kubelet keeps failing: %s", now.kubelet.LastEvent).Next("`talosctl logs kubelet` has the cause.")
	case !now.kubelet.Healthy:
		return "its kubelet is not healthy: " + cmp.Or(now.kubelet.LastEvent, "it has not started"), nil
	}
	return "", nil
}

// unseen keeps the state from before an apply from being taken for health.
func (e *effect) unseen(now observation, quiet time.Duration) string {
	if e.before == nil {
		return ""
	}
	settled := quiet > retryTime || quiet > quietTime && len(now.failures) == 0
	if !settled && now.failuresSince(*e.before) > 0 {
		return "Talos has failed to render its config: " + now.lastFailure()
	}
	moved := now.movedSince(*e.before)
	for _, program := range e.programs {
		if !settled && !slices.Contains(moved, program) {
			return "Talos has not rendered new settings for " + program
		}
	}
	if !e.excused && slices.Contains(moved, k8s.KubeletID) && now.kubelet.Since.Equal(e.before.kubelet.Since) {
		return "its kubelet has not restarted"
	}
	if len(e.programs) == 0 && quiet < reactionTime {
		return "it has only just got its config"
	}
	return ""
}

// movedSince lists the programs that have been rendered anew since an earlier observation.
func (o observation) movedSince(earlier observation) []string {
	return slices.DeleteFunc([]string{k8s.KubeletID, k8s.APIServerID, k8s.ControllerManagerID, k8s.SchedulerID}, func(program string) bool {
		return o.Versions[program] == earlier.Versions[program]
	})
}

// Booting says what keeps a node from the stage running, or returns "". With an error, waiting will not help.
func Booting(ctx context.Context, machine talos.Node, name string) (string, error) {
	boot, err := machine.Boot(ctx)
	if err != nil {
		return name + ": " + talos.Reason(err), nil
	}
	if boot.Done() {
		return "", nil
	}
	if service, err := machine.UnconfiguredExtension(ctx, boot); err == nil && service != "" {
		return "", problem.New("%s cannot finish its boot: the service ext-%s waits for a config that it does not have", name, service).
			Next("Add an ExtensionServiceConfig with `name: %s` to the patches, or drop the extension.", service)
	}
	return name + " is " + boot.String(), nil
}
