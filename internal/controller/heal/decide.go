package heal

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

const (
	// The pause before another attempt at the same server or port doubles, from firstPause up to longestPause.
	firstPause, longestPause = 15 * time.Second, time.Hour
	// forgetAfter outlasts the longest pause and the wait for a join.
	forgetAfter = 3 * time.Hour
	// longestGap is the most time between two looks over which a wait goes on.
	longestGap = 3 * time.Minute
)

// A veto is why a sick node is left alone. The zero value is none.
type veto struct{ reason, message string }

type heldNode struct {
	sickNode
	veto
}

// memory is all that one look passes on to the next. It only ever delays or paces a repair, so a restart may lose it.
// Its times are of our own clock, which sees when a node has had a fair chance to recover. A Node's times do not.
type memory struct {
	clocks map[clockKey]clock
	// attempts are by the ID of the sickNode.
	attempts map[string]attempt
	// looked is the time of the last look.
	looked time.Time
}

// advance forgets what is too old. After an outage of the APIs every wait starts anew, as the
// nodes may have been cut off too, and need time to report.
func (m *memory) advance(now time.Time) {
	if now.Sub(m.looked) > longestGap {
		clear(m.clocks)
	}
	m.looked = now
	maps.DeleteFunc(m.attempts, func(_ string, tried attempt) bool { return now.Sub(tried.last) > forgetAfter })
}

type clockKey struct {
	id      string
	symptom symptom
}

// A clock holds since when a symptom has been seen, and since when without a veto. The latter is zero during one.
type clock struct{ seen, unvetoed time.Time }

type attempt struct {
	count int
	last  time.Time
	// failure is the error of the last one, or "".
	failure string
}

func (a attempt) pause() time.Duration {
	if a.count == 0 {
		return 0
	}
	return min(firstPause<<min(a.count-1, 10), longestPause)
}

// A decision says what to do now.
type decision struct {
	// due are to be repaired.
	due  []sickNode
	held []heldNode
	// unhealthy counts the sick workers.
	unhealthy int
	// next is how soon another node is due, or 0.
	next   time.Duration
	clocks map[clockKey]clock
}

// decide sorts the sick nodes into those to repair, those to report, and those that may yet recover.
func decide(o *observed, m memory) decision {
	sick, healthy := findSick(o)
	d := decision{clocks: map[clockKey]clock{}}
	for _, n := range sick {
		key := clockKey{n.id, n.symptom}
		d.clocks[key] = clock{seen: cmp.Or(m.clocks[key].seen, o.now)}
		// A new scaled node is not sick yet, and a fixed worker that is gone counts by its port.
		starting := n.scaled() && n.symptom == notJoined && o.now.Sub(d.clocks[key].seen) < n.timeout
		if !n.controlPlane() && !starting && n.symptom != serverGone {
			d.unhealthy++
		}
	}
	outage := o.outage(d.unhealthy, d.unhealthy+healthy)
	for _, n := range sick {
		key := clockKey{n.id, n.symptom}
		seen := d.clocks[key].seen
		if against := cmp.Or(n.ownVeto(), outage); against.reason != "" {
			if o.now.Sub(seen) >= n.timeout {
				d.held = append(d.held, heldNode{n, against})
			}
			continue
		}
		// The wait starts anew after a veto, as a server that was just started, or a network that is just back, needs time.
		unvetoed, tried := cmp.Or(m.clocks[key].unvetoed, o.now), m.attempts[n.id]
		d.clocks[key] = clock{seen, unvetoed}
		left := unvetoed.Add(n.timeout + tried.pause()).Sub(o.now)
		if left <= 0 {
			d.due = append(d.due, n)
			continue
		}
		d.next = min(cmp.Or(d.next, left), left)
		if tried.count > 0 {
			why := cmp.Or(tried.failure, "it did not last")
			d.held = append(d.held, heldNode{n, veto{controllerconfig.HeldRetrying, fmt.Sprintf("repair %d follows after a pause of %s, as the last one failed: %s",
				tried.count+1, tried.pause(), why)}})
		}
	}
	return d
}

// outage vetoes all repairs when the fault is more likely in the network, the cloud or the control plane.
func (o *observed) outage(unhealthy, workers int) veto {
	ready, all := 0, 0
	for _, object := range o.nodes {
		if isControlPlane(object) {
			all++
			if kube.NodeReady(*object) {
				ready++
			}
		}
	}
	percent := o.settings.Repair.MaxUnhealthy
	switch {
	case all == 0 || 2*ready < all:
		return veto{controllerconfig.HeldControlPlaneDown, fmt.Sprintf("only %d of %d control planes are Ready, so no Node's state can be trusted", ready, all)}
	case unhealthy > (workers*percent+99)/100:
		return veto{controllerconfig.HeldTooManyUnhealthy, fmt.Sprintf("%d of %d workers are unhealthy, and repair.maxUnhealthy is %d%%", unhealthy, workers, percent)}
	}
	return veto{}
}

// ownVeto finds a sign that the node is in someone else's hands.
func (n sickNode) ownVeto() veto {
	var annotations map[string]string
	if n.object != nil {
		annotations = n.object.Annotations
	}
	_, optedOut := annotations[keys.NoRepair]
	switch server := n.server; {
	case n.controlPlane():
		return veto{controllerconfig.HeldControlPlane, "control planes are replaced only by `talosctl openstack node replace` and `up`"}
	case optedOut:
		return veto{controllerconfig.HeldOptedOut, "its Node has the annotation " + keys.NoRepair}
	case annotations[keys.Changing] != "" || server.MarkedForRemoval():
		return veto{controllerconfig.HeldChanging, "a run has begun to change it, which `up` finishes"}
	case server == nil:
	case server.Adopted():
		return veto{controllerconfig.HeldAdopted, "it was adopted, so only `talosctl openstack node replace` and `up` delete its server"}
	case openstack.ServerOff(server.Status):
		return veto{controllerconfig.HeldServerOff, "its server is " + server.Status}
	case server.Locked:
		return veto{controllerconfig.HeldServerLocked, "its server is locked"}
	case !slices.Contains([]string{"ACTIVE", "ERROR", "BUILD"}, server.Status):
		return veto{controllerconfig.HeldServerBusy, "its server is " + server.Status}
	case server.TaskState != "" && !server.NeverRan() && !server.Deleting():
		return veto{controllerconfig.HeldServerBusy, "its server has the task " + server.TaskState}
	}
	return veto{}
}

// holdBack takes out of due the repairs that would lose data, or leave a pool without the means to fill the gap.
func (d *decision) holdBack(known details) {
	due := d.due
	d.due = nil
	for _, n := range due {
		if against := n.lossVeto(known); against.reason != "" {
			d.held = append(d.held, heldNode{n, against})
		} else {
			d.due = append(d.due, n)
		}
	}
}

func (n sickNode) lossVeto(known details) veto {
	if n.server != nil && !n.server.NeverRan() {
		if local := slices.Concat(known.volumes.Local[n.name], n.server.DoomedVolumes()); len(local) > 0 {
			return veto{controllerconfig.HeldLocalData, "these volumes would go with it: " + problem.List(local)}
		}
	}
	if err := known.successors[n.pool].err; err != nil && n.needsSuccessor() {
		return veto{controllerconfig.HeldNoSuccessor, "no node can be built in its place: " + problem.Cause(err)}
	}
	return veto{}
}

// needsSuccessor is true for a fixed worker. Karpenter builds a scaled one's, if pods need it.
func (n sickNode) needsSuccessor() bool { return n.symptom != serverGone && !n.scaled() }

// record notes an attempt to repair a node, whose wait then starts anew.
func (m *memory) record(n sickNode, now time.Time, err error) {
	tried := attempt{count: m.attempts[n.id].count + 1, last: now}
	if err != nil {
		tried.failure = problem.Cause(err)
	} else if n.symptom != vacant {
		return // Only a port is ever repaired twice.
	}
	m.attempts[n.id] = tried
	key := clockKey{n.id, n.symptom}
	m.clocks[key] = clock{seen: m.clocks[key].seen}
}
