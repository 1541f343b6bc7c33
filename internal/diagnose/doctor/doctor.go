// Package doctor owns the diagnosis of a cluster: it reads the cloud, Talos and
// Kubernetes side by side, and joins what they say into causes. It writes nothing.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/dial"
	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// DefaultTimeout is how long a node or an API gets to answer.
const DefaultTimeout = 8 * time.Second

// Options adjust an examination. The zero value is usable.
type Options struct {
	// Timeout replaces DefaultTimeout.
	Timeout time.Duration
	// Collect also reads what only a bundle needs, such as the consoles of sound nodes.
	Collect bool
}

func (o Options) timeout() time.Duration { return cmp.Or(o.Timeout, DefaultTimeout) }

// CloudTimeout bounds a group of calls to OpenStack, which is slow even when it is well.
func (o Options) CloudTimeout() time.Duration { return 3 * o.timeout() }

// Target is the ways into one cluster. Each of Cloud, Kube and Talos may be
// nil, and the error beside it then says why.
type Target struct {
	Cluster  *cluster.Target
	Name     string
	Cloud    *openstack.Session
	CloudErr error
	Kube     *kube.Client
	KubeErr  error
	Talos    *talos.Client
	TalosErr error
	// TalosEndpoints are those that Talos dials.
	TalosEndpoints []string
	Dial           dial.Func
	// Proxied says that connections do not leave from this machine's own address.
	Proxied bool

	// Own is set for the cluster of a cluster.yaml, even if its cloud cannot be read.
	Own *Own
	// Nodes names servers of a cluster built elsewhere, by name, ID or address.
	// Fallback holds addresses to ask if no node is found in any other way.
	Nodes, Fallback []string
	// Secrets never appear in the report or the bundle.
	Secrets []string
}

// Own is what is known only of a cluster that has a file.
type Own struct {
	File *spec.Cluster
	// Observed is nil if Target.Cloud is.
	Observed *infra.Observed
	// Plan returns the changes that `up` would make in the cloud, and those that it refuses.
	Plan func(context.Context) (changes []*graph.Step, refusals, err error)
}

// The areas that a report lists as examined or not.
const (
	areaServers    = "servers"
	areaNetwork    = "network"
	areaConsoles   = "console logs"
	areaTalos      = "Talos services"
	areaEtcd       = "etcd"
	areaNodes      = "Nodes"
	areaProviderID = "ProviderIDs"
	areaCCM        = "cloud controller manager"
	areaCredential = "the CCM's credential"
	areaWorkloads  = "CSI driver, CNI and add-ons"
	areaServices   = "Services"
)

// collector is one examination. Each probe fills in fields of its own, and the analyses read them afterwards.
type collector struct {
	Target
	Options

	machines  []*machine
	inventory inventory
	paths     []*apiPath
	plan      planned
	cluster   clusterFacts

	mu    sync.Mutex
	areas map[string]error
	files map[string]string
}

// Examine diagnoses the cluster. What it cannot read becomes a gap in the report.
func Examine(ctx context.Context, target Target, options Options) *Report {
	e := &collector{Target: target, Options: options, areas: map[string]error{}, files: map[string]string{}, paths: apiPathsOf(target)}
	var probes sync.WaitGroup
	probes.Go(func() { e.probeKubernetes(ctx) })
	probes.Go(func() { e.probePlan(ctx) })
	for _, p := range e.paths {
		probes.Go(func() { e.probeTCP(ctx, p) })
	}
	e.probeCloud(ctx)
	e.probeMachines(ctx, e.earlyConsoles())
	probes.Wait()
	// Only a cluster that answers can add machines, so a dead one is not waited for twice.
	e.joinNodes()
	e.probeMachines(ctx, func(m *machine) bool { return e.Collect || !m.ready || m.talosErr != nil })
	e.noteMachines()

	report := &Report{Cluster: e.Name, Findings: arrange(e.analyze()), Examined: []string{}, NotExamined: []Gap{}, files: e.files}
	for _, area := range []string{areaServers, areaNetwork, areaConsoles, areaTalos, areaEtcd, areaNodes, areaProviderID, areaCCM, areaCredential, areaWorkloads, areaServices} {
		switch err, noted := e.areas[area]; {
		case !noted:
		case err == nil:
			report.Examined = append(report.Examined, area)
		default:
			report.addGap(area, reason(err))
		}
	}
	report.redact = redact.New(slices.Concat(e.Secrets, e.cluster.secrets, e.loginSecrets())...).Foreign
	report.clean()
	return report
}

func (r *Report) addGap(area, why string) {
	if i := slices.IndexFunc(r.NotExamined, func(gap Gap) bool { return gap.Reason == why }); i >= 0 {
		r.NotExamined[i].Area += ", " + area
		return
	}
	r.NotExamined = append(r.NotExamined, Gap{Area: area, Reason: why})
}

func (e *collector) loginSecrets() []string {
	if e.Cloud == nil {
		return nil
	}
	login := e.Cloud.Credentials
	return []string{login.Password.Reveal(), login.ApplicationCredentialSecret.Reveal(), login.Passcode.Reveal(), login.Token.Reveal(), login.ClientKey.Reveal()}
}

// note records that areas were examined, or why not. A gap is never overwritten.
func (e *collector) note(err error, areas ...string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, area := range areas {
		e.areas[area] = cmp.Or(e.areas[area], err)
	}
}

// keep sets a file aside for the bundle.
func (e *collector) keep(path, text string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.files[path] = text
}

func reason(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		return "no answer in time"
	}
	return talos.Reason(err)
}

// gapOf is the error for an area in which some machines could not be asked.
func gapOf(failed map[string]error) error {
	names := slices.Sorted(maps.Keys(failed))
	switch len(names) {
	case 0:
		return nil
	case 1:
		return fmt.Errorf("%s: %s", names[0], reason(failed[names[0]]))
	}
	return fmt.Errorf("%s and %d more: %s", names[0], len(names)-1, reason(failed[names[0]]))
}

// UseTalosconfig connects the target to the Talos API. The caller closes t.Talos.
func (t *Target) UseTalosconfig(ctx context.Context, options talos.Options) (err error) {
	options.Dial = t.Dial
	if t.Talos, err = talos.Connect(ctx, options); err != nil {
		return err
	}
	t.TalosEndpoints, t.Secrets = t.Talos.Raw().GetEndpoints(), append(t.Secrets, redact.Find(redact.Documents(options.Talosconfig))...)
	if config := t.Talos.Raw().GetConfigContext(); config != nil {
		t.Fallback = config.Nodes
	}
	return nil
}
