package heal

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
)

type meters struct {
	unhealthy prometheus.Gauge
	held      *prometheus.GaugeVec
	steps     *prometheus.CounterVec
}

func registerMeters() (meters, error) {
	m := meters{
		unhealthy: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "openstack_talos_repair_unhealthy_workers", Help: "Workers that count against repair.maxUnhealthy.",
		}),
		held: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "openstack_talos_repair_held_nodes", Help: "Sick nodes that are not being replaced.",
		}, []string{"reason"}),
		steps: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "openstack_talos_repair_steps_total", Help: "Steps of repairs, by the symptom that each was taken for.",
		}, []string{"symptom", "result"}),
	}
	return m, errors.Join(metrics.Registry.Register(m.unhealthy), metrics.Registry.Register(m.held), metrics.Registry.Register(m.steps))
}

// announce tells of a node in the log and in an event. The Node may be gone, so the event names it as a kubelet's does.
func (h *healer) announce(n sickNode, reason, message string) {
	subject := &corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: n.name, UID: types.UID(n.name)}
	if n.object != nil {
		subject.UID = n.object.UID
	}
	h.cluster.Events.Event(subject, corev1.EventTypeWarning, reason, n.cause+"; "+message)
	h.cluster.Log.Info(message, "node", n.name, "cause", n.cause, "reason", reason)
}

// reportStep counts a step, and tells of its failure.
func (h *healer) reportStep(n sickNode, err error) {
	result := "done"
	if err != nil {
		result = "failed"
		h.announce(n, "RepairFailed", problem.Cause(err))
	}
	h.meters.steps.WithLabelValues(string(n.symptom), result).Inc()
}

// report publishes the nodes that are left alone, each once.
func (h *healer) report(ctx context.Context, held []heldNode) error {
	now := map[string]controllerconfig.HeldNode{}
	h.meters.held.Reset()
	for _, n := range held {
		if _, listed := now[n.name]; listed {
			continue
		}
		entry := controllerconfig.HeldNode{Node: n.name, Reason: n.reason, Message: n.cause + "; " + n.message, Since: h.reported[n.name].Since}
		if h.reported[n.name].Reason != n.reason {
			entry.Since = time.Now().UTC().Truncate(time.Second)
			h.announce(n.sickNode, "RepairHeld", n.message)
		}
		now[n.name] = entry
		h.meters.held.WithLabelValues(n.reason).Inc()
	}
	h.reported = now
	var report controllerconfig.RepairReport
	for _, name := range slices.Sorted(maps.Keys(now)) {
		report.Held = append(report.Held, now[name])
	}
	return h.cluster.Report(ctx, controllerconfig.StatusRepair, report)
}
