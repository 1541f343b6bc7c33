package adopt

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/derive"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Draft is all that an adoption writes.
type Draft struct {
	// File has its defaults filled in.
	File *spec.Cluster
	// Files have paths from the working directory. The last is the cluster file.
	Files []derive.File
	Nodes []api.Node
	// Resources are all that is taken over in the cloud.
	Resources []api.Kept
	Notes     []string

	survey *infra.Survey
	record infra.Adoption
}

// NewDraft describes a cluster whose members have been read, under a name, for a cluster file at that path. It writes nothing.
func NewDraft(ctx context.Context, t *cluster.Target, r *Running, name, filename string) (*Draft, error) {
	session, err := t.Session(ctx)
	if err != nil {
		return nil, err
	}
	d := &Draft{File: newFile(name, session), Notes: slices.Clone(r.notes)}
	if d.survey, err = r.survey(ctx, t, session); err != nil {
		return nil, err
	}
	for _, other := range d.survey.Owners {
		if other.Name != name || other.ClusterID != state.ClusterID(name, r.Secrets) {
			return nil, problem.New("servers of this cluster belong to the cluster %s (%s) already", other.Name, other.ClusterID).
				Next("Use that cluster's file. If its adoption was interrupted, go on with --name %s.", other.Name)
		}
	}
	d.File.Network, d.File.Endpoint.SOCKS5, d.Resources = d.survey.Network, r.socks5, d.survey.Resources
	d.Notes = append(d.Notes, d.survey.Notes...)

	nodes := d.place(r)
	addresses := d.survey.Addresses
	d.File.Endpoint.DNSName = dnsName(ctx, t, r.Config.Cluster().Endpoint().Hostname(), addresses.Public)
	derived, err := derive.Configs(derive.Input{
		File: d.File, Nodes: nodes, Secrets: r.Secrets, Folder: path.Join("patches", name),
		Private: addresses.Private, Public: addresses.Public, Subnet: addresses.Subnet, SharedVIP: d.survey.Endpoint.Backend == infra.BackendSharedIP,
		StaticNetworks: d.survey.StaticNetworks,
	})
	if err != nil {
		return nil, err
	}
	d.Notes = append(d.Notes, derived.Notes...)
	if err := d.describeReleases(ctx, r, session); err != nil {
		return nil, err
	}
	if err := d.layOut(filename, derived.Files); err != nil {
		return nil, err
	}

	d.record.Spec, d.record.EndpointURL = d.File, derived.EndpointURL
	d.record.Versions = infra.Versions{Talos: derived.Talos, Kubernetes: derived.Kubernetes, Contract: derived.Contract}
	d.record.Nodes = map[string]infra.AdoptedNode{}
	for _, pool := range d.File.Pools() {
		settings := reconcile.Settings(d.File, pool, r.Secrets)
		for _, node := range nodes {
			if node.Pool == pool.Name {
				d.record.Nodes[node.Name] = infra.AdoptedNode{Pool: pool.Name, Talos: node.Talos, Settings: settings}
			}
		}
	}
	return d, nil
}

// CheckOptions refuses a name or a proxy that the cluster file could not hold.
func CheckOptions(opts api.AdoptOptions) error {
	if strings.Contains(opts.SOCKS5, "@") {
		return problem.Usage("the proxy's URL has a login, which would be shown, and written to the cluster file").Next("Use a proxy without one, as `ssh -D` opens.")
	}
	return trialFile(cmp.Or(opts.Name, "any"), spec.Endpoint{SOCKS5: opts.SOCKS5}).Validate()
}

// trialFile is valid unless its name or its endpoint is not.
func trialFile(name string, endpoint spec.Endpoint) *spec.Cluster {
	return &spec.Cluster{Name: name, Endpoint: endpoint, ControlPlane: spec.ControlPlane{Machine: spec.Machine{Flavor: "any"}}}
}

func newFile(name string, session *openstack.Session) *spec.Cluster {
	file := &spec.Cluster{APIVersion: spec.APIVersion, Kind: spec.Kind, Name: name, Cloud: session.Credentials.Name, Adopted: true}
	// Wherever there is a choice, a stray OS_REGION_NAME must not lead elsewhere.
	if len(session.Regions) > 1 || len(session.Credentials.Regions) > 1 {
		file.Region = session.Region
	}
	return file
}

// survey finds the cluster in the cloud.
func (r *Running) survey(ctx context.Context, t *cluster.Target, session *openstack.Session) (*infra.Survey, error) {
	if err := session.Require(openstack.Compute, openstack.Network); err != nil {
		return nil, err
	}
	in := infra.SurveyInput{
		Endpoint: t.Resolve(ctx, r.Config.Cluster().Endpoint().Hostname()), TalosEndpoints: t.Resolve(ctx, r.TalosEndpoints...),
	}
	if shared := t.Resolve(ctx, machineconfig.SharedAddresses(r.Config)...); len(shared) > 0 {
		in.SharedIP = shared[0]
	}
	for _, member := range r.Members {
		in.Machines = append(in.Machines, infra.Machine{
			Name: member.Name, ControlPlane: member.ControlPlane, ServerID: member.ServerID, Addresses: t.Resolve(ctx, member.Address),
		})
	}
	return infra.TakeSurvey(ctx, session, in)
}

// place forms the file's pools, and returns the nodes with theirs.
func (d *Draft) place(r *Running) []derive.Node {
	found := map[string]infra.FoundNode{}
	for _, node := range d.survey.Nodes {
		found[node.Name] = node
	}
	nodes, facts := make([]derive.Node, len(r.Members)), make([]placed, len(r.Members))
	for i, member := range r.Members {
		server := found[member.Name]
		nodes[i] = derive.Node{Name: member.Name, Addresses: []string{member.Address}, Talos: member.Version, Extensions: member.Extensions, Config: member.Config}
		if server.FloatingIP != "" {
			nodes[i].Addresses = append(nodes[i].Addresses, server.FloatingIP)
		}
		facts[i] = placed{name: member.Name, zone: server.Zone, controlPlane: member.ControlPlane, shape: server.Shape, profile: derive.Profile(nodes[i])}
	}
	pools, notes := formPools(d.File, facts)
	d.Notes = append(d.Notes, notes...)
	for i, member := range r.Members {
		server := found[member.Name]
		nodes[i].Pool = pools[member.Name]
		d.Nodes = append(d.Nodes, api.Node{
			Name: member.Name, Pool: nodes[i].Pool, ServerID: server.ServerID, Address: member.Address, Zone: server.Zone, Flavor: server.Shape.Flavor,
			TalosVersion: member.Version, KubeletVersion: member.Node.Status.NodeInfo.KubeletVersion, ProviderID: member.Node.Spec.ProviderID,
		})
	}
	return nodes
}

// layOut gives the files their places. The text is made before the defaults are filled in, so that it says only what it must.
func (d *Draft) layOut(filename string, patches []derive.File) error {
	text, err := encode(d.File)
	if err != nil {
		return err
	}
	if err := d.File.Validate(); err != nil {
		return fmt.Errorf("no cluster file can describe this cluster: %w", err)
	}
	for _, patch := range patches {
		patch.Path = filepath.Join(filepath.Dir(filename), filepath.FromSlash(patch.Path))
		d.Files = append(d.Files, patch)
	}
	d.Files = append(d.Files, derive.File{Path: filename, Text: text})
	return nil
}

// Versions are what the cluster runs.
func (d *Draft) Versions() infra.Versions { return d.record.Versions }

// Steps returns the writes to the cloud that the observation still lacks.
func (d *Draft) Steps(observed *infra.Observed) (*graph.Graph, error) {
	steps := &graph.Graph{}
	return steps, infra.PlanAdoption(steps, observed, d.survey, d.record)
}
