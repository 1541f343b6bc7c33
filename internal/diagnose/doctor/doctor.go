// Package doctor owns the diagnosis of a cluster. It applies the health rules to the cluster's State, looks for
// their causes in the cloud, the console logs and the network path, and tells each cause once. It writes nothing.
package doctor

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// DefaultTimeout is how long a node or an API gets to answer.
const DefaultTimeout = 8 * time.Second

// Options adjust an examination. The zero value is usable.
type Options struct {
	// Timeout replaces DefaultTimeout.
	Timeout time.Duration
	// Collect also reads what only a bundle needs, such as the consoles of healthy nodes.
	Collect bool
}

func (o Options) timeout() time.Duration { return cmp.Or(o.Timeout, DefaultTimeout) }

// CloudTimeout bounds a group of calls to OpenStack, which is slow even when it is healthy.
func (o Options) CloudTimeout() time.Duration { return 3 * o.timeout() }

// kubeTimeout bounds a group of calls to Kubernetes. Telling whether a CCM leads takes some seconds of watching its lease.
func (o Options) kubeTimeout() time.Duration { return o.CloudTimeout() + 6*time.Second }

// Input is what the caller knows of a cluster beyond its Target.
type Input struct {
	// CloudErr says why the cloud could not be read. It is then not asked again.
	CloudErr error
	// NoKubeconfig and NoTalosconfig, if set, say why the target's route lacks that API.
	NoKubeconfig, NoTalosconfig error

	// Observed and Plan are set for a file's cluster whose cloud could be read.
	Observed *infra.Observed
	// Plan returns the changes that `up` would make in the cloud, and those that it refuses.
	Plan func(context.Context) (changes []*graph.Step, refusals, err error)

	// Nodes names servers of a cluster built elsewhere, by name, ID or address.
	Nodes []string
	// Secrets never appear in the report or the bundle.
	Secrets []string
}

// facts is all that was read of a cluster. The analyses are pure functions of it.
type facts struct {
	*cluster.State
	name     string
	cloudErr error
	// kubeHost is the Kubernetes API's URL, or "" without a kubeconfig.
	kubeHost  string
	inventory inventory
	paths     []*apiPath
	plan      planned
	// consoles holds the console logs that were read, by node.
	consoles map[string]string
	// ccm is what is wrong with the CCM or its credential, if anything is.
	ccm      *Finding
	services []*Finding
	// nodesCheck is verify's comparison of the Nodes with Nova, or nil if that could not run.
	nodesCheck *api.CheckResult
}

// collector reads the facts. Its probes run side by side, and each fills in fields of its own.
type collector struct {
	facts
	Options
	coverage
	input  Input
	target *cluster.Target
	// session and kube are nil if there is no way to that API.
	session *openstack.Session
	kube    *kube.Client
}

// Examine diagnoses a cluster, and returns the State that it read too. What it cannot read becomes a gap in the report.
func Examine(ctx context.Context, target *cluster.Target, input Input, options Options) (*Report, *cluster.State) {
	e := &collector{target: target, input: input, Options: options}
	e.coverage = coverage{areas: map[string]error{}, files: map[string]string{}}
	e.name = cmp.Or(target.Name, "the cluster")
	fallback := e.connect(ctx)

	var probes sync.WaitGroup
	probes.Go(func() { e.probePlan(ctx) })
	for _, p := range e.paths {
		probes.Go(func() { e.probeTCP(ctx, p) })
	}
	scope := cluster.Everything(input.Observed)
	scope.Search = &cluster.Search{Timeout: e.timeout(), KubeTimeout: e.kubeTimeout(), Fallback: fallback}
	scope.Search.Locate = func() ([]cluster.Node, []infra.Server) {
		e.probeCloud(ctx)
		return e.knownMachines(), e.inventory.servers
	}
	e.State = cluster.Observe(ctx, target, scope)
	probes.Go(func() { e.probeConsoles(ctx) })
	e.probeKubernetes(ctx)
	probes.Wait()
	e.noteServers()
	e.noteTalos(ctx)

	report := &Report{Cluster: e.name, Findings: analyze(&e.facts), files: e.files}
	report.Examined, report.NotExamined = e.summary()
	report.redact = redact.New(slices.Concat(input.Secrets, e.secrets)...).Foreign
	report.clean()
	return report, e.State
}

// connect prepares the ways to the three APIs. It returns the nodes that the talosconfig names.
func (e *collector) connect(ctx context.Context) (nodes []string) {
	e.cloudErr = e.input.CloudErr
	if e.cloudErr == nil {
		e.session, e.cloudErr = e.target.Cloud(ctx)
	}
	if e.cloudErr == nil {
		login := e.session.Credentials
		e.hide(login.Password.Reveal(), login.ApplicationCredentialSecret.Reveal(), login.Passcode.Reveal(), login.Token.Reveal(), login.ClientKey.Reveal())
	}
	if client, err := e.target.Kube(ctx); err == nil {
		e.kube, e.kubeHost = client, client.Config.Host
	}
	var endpoints []string
	if client, err := e.target.Talos(ctx); err == nil {
		endpoints = client.Raw().GetEndpoints()
		if config := client.Raw().GetConfigContext(); config != nil {
			nodes = config.Nodes
		}
	}
	if options := e.target.Route.Talos; options != nil {
		e.hide(redact.Find(redact.Documents(options.Talosconfig))...)
	}
	e.paths = apiPaths(e.kubeHost, endpoints)
	return nodes
}
