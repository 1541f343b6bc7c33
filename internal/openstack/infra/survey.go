package infra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumetypes"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/flavors"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servergroups"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/pagination"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Machine is a member of a running cluster, as Talos and Kubernetes know it.
type Machine struct {
	Name         string
	ControlPlane bool
	// Addresses start with the kubelet's.
	Addresses []netip.Addr
	// ServerID is what its provider ID or system UUID claims, or "".
	ServerID string
}

// SurveyInput is what a running cluster tells of itself.
type SurveyInput struct {
	Machines []Machine
	// Endpoint holds the addresses of the host in the machine configs' endpoint.
	Endpoint []netip.Addr
	// SharedIP is the address that Talos moves between the control planes, if any.
	SharedIP netip.Addr
	// TalosEndpoints are the addresses at which the user reaches Talos.
	TalosEndpoints []netip.Addr
}

// Survey is what the cloud holds of a cluster that was built by other means.
type Survey struct {
	// Nodes follow the input's Machines.
	Nodes     []FoundNode
	Network   spec.Network
	Endpoint  Endpoint
	Addresses Addresses
	// StaticNetworks are the nodes' further networks that have no DHCP for IPv4, as their shapes name them.
	StaticNetworks []string
	// Resources are all that an adoption takes over. A Reason says what each is for.
	Resources []api.Kept
	// Notes say what a cluster.yaml cannot express.
	Notes []string
	// Owners are the clusters of ours that have any of the servers already.
	Owners []owner.ID

	// record holds tags for the state group.
	record []string
	// closedEgress holds the IP versions in which some node may not send everywhere.
	closedEgress []string
}

// FoundNode is a Machine with its server. Its ServerID is the one that was found.
type FoundNode struct {
	Machine
	ServerName, Address, FloatingIP, Zone, ImageID string
	// Shape holds the fields of a pool that would build such a server, all but the zones.
	Shape spec.Machine

	server       surveyedServer
	port         ports.Port
	otherPortIDs []string
	// doomedGiB is the size of a boot volume that Nova deletes with the server, or 0.
	doomedGiB     int
	holdsEndpoint bool
}

// surveyedServer has the fields that only a survey needs.
type surveyedServer struct {
	Server
	Flavor struct {
		ID   string `json:"id"`
		Name string `json:"original_name"`
	} `json:"flavor"`
	// Image is "" for a server that boots from a volume, and else an object.
	Image any `json:"image"`
}

// surveyor holds the project as it was read.
type surveyor struct {
	Project
	*Survey
	in SurveyInput

	servers      []surveyedServer
	ports        []ports.Port
	floatingIPs  []floatingips.FloatingIP
	networks     []openstack.NetworkInfo
	groups       []groups.SecGroup
	serverGroups []servergroups.ServerGroup
	flavors      []flavors.Flavor
	volumes      []volumes.Volume
	// defaultType is that of volumes, or "" if it is not known.
	defaultType string

	subnetID string
	refusals []error
}

// TakeSurvey finds a running cluster's resources. It writes nothing, and gives the same answer during and after an adoption.
// It refuses a cluster that could not be looked after safely.
func TakeSurvey(ctx context.Context, session *openstack.Session, in SurveyInput) (*Survey, error) {
	v := &surveyor{Project: Project{Session: session}, Survey: &Survey{}, in: in}
	if !slices.ContainsFunc(in.Machines, func(m Machine) bool { return m.ControlPlane }) {
		return nil, problem.New("none of the cluster's machines is a control plane").Next("Check the talosconfig's endpoints.")
	}
	// Each stage builds on what the earlier ones have settled.
	for _, stage := range []func(context.Context) error{v.read, v.findServers, v.findNetwork, v.describeNodes, v.findStaticNetworks, v.findGroups, v.findEndpoint} {
		if err := stage(ctx); err != nil {
			return nil, err
		}
		if len(v.refusals) > 0 {
			return nil, errors.Join(v.refusals...)
		}
	}
	return v.Survey, nil
}

func (v *surveyor) read(ctx context.Context) error {
	return all(ctx, into(&v.ports, v.listProjectPorts), into(&v.floatingIPs, v.listAllFloatingIPs), into(&v.networks, v.ListNetworks),
		func(ctx context.Context) (err error) {
			v.servers, err = listWhere(ctx, servers.List(v.Compute, nil), func(page pagination.Page) ([]surveyedServer, error) {
				var body struct{ Servers []surveyedServer }
				err := page.(servers.ServerPage).ExtractInto(&body)
				return body.Servers, err
			}, func(server surveyedServer) bool { return server.Status != "DELETED" && server.ProjectID == v.ProjectID })
			return err
		}, func(ctx context.Context) (err error) {
			v.groups, err = openstack.List(ctx, groups.List(v.Project.Network, groups.ListOpts{}), extractGroups)
			return err
		}, func(ctx context.Context) (err error) {
			v.serverGroups, err = openstack.List(ctx, servergroups.List(v.Compute, nil), servergroups.ExtractServerGroups)
			return err
		}, func(ctx context.Context) (err error) {
			v.flavors, err = openstack.List(ctx, flavors.ListDetail(v.Compute, flavors.ListOpts{AccessType: flavors.AllAccess}), flavors.ExtractFlavors)
			return err
		}, v.readVolumes)
}

// readVolumes leaves a refusal to the servers that turn out to boot from one.
func (v *surveyor) readVolumes(ctx context.Context) (err error) {
	if v.volumes, err = v.listVolumes(ctx); openstack.IsForbidden(err) {
		return nil
	} else if err != nil || len(v.volumes) == 0 {
		return err
	}
	byDefault, err := volumetypes.Get(ctx, v.Volume, "default").Extract()
	if err == nil {
		v.defaultType = byDefault.Name
	} else if !openstack.IsForbidden(err) {
		return gone(err)
	}
	return nil
}

func (v *surveyor) refuse(err error) { v.refusals = append(v.refusals, err) }

func (v *surveyor) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(v.Notes, text) {
		v.Notes = append(v.Notes, text)
	}
}

// noteEach makes one note of each finding, for all the nodes that have it. The format takes the nodes, and then the finding.
func (v *surveyor) noteEach(format string, findings func(FoundNode) []string) {
	var order []string
	names := map[string][]string{}
	for _, node := range v.Nodes {
		for _, finding := range findings(node) {
			if names[finding] == nil {
				order = append(order, finding)
			}
			names[finding] = append(names[finding], node.Name)
		}
	}
	for _, finding := range order {
		v.note(format, problem.List(names[finding]), finding)
	}
}

// adopt lists a resource, and records it under the tag unless that is "".
func (v *surveyor) adopt(tag, kind, name, id, purpose string) {
	if slices.ContainsFunc(v.Resources, func(known api.Kept) bool { return known.ID == id }) {
		return
	}
	v.Resources = append(v.Resources, api.Kept{Kind: kind, Name: name, ID: id, Reason: purpose})
	// Neutron takes 50 tags. What has none is only never deleted.
	const mostOfAKind = 6
	if tag != "" && len(tags(v.record).values(tag)) < mostOfAKind {
		v.record = append(v.record, tag+id)
	}
}

func (v *surveyor) portsOf(serverID string) []ports.Port {
	return xslices.Filter(v.ports, func(port ports.Port) bool { return port.DeviceID == serverID })
}

func hasAddress(address netip.Addr) func(ports.Port) bool {
	return func(port ports.Port) bool {
		return slices.ContainsFunc(port.FixedIPs, func(ip ports.IP) bool { return ip.IPAddress == address.String() })
	}
}

// findServers takes an address for proof only together with the ID or the name, as private ranges repeat between
// networks and projects. Without either, the address must lie on the network of a node that has such proof.
func (v *surveyor) findServers(context.Context) error {
	v.Nodes = make([]FoundNode, len(v.in.Machines))
	candidates := make([][]surveyedServer, len(v.Nodes))
	var provenNetworks []string
	for i, machine := range v.in.Machines {
		holding := xslices.Filter(v.servers, func(server surveyedServer) bool { return len(v.portsAt(server, machine)) > 0 })
		proven := xslices.Filter(holding, func(server surveyedServer) bool { return strings.EqualFold(server.ID, machine.ServerID) })
		if len(proven) == 0 {
			proven = xslices.Filter(holding, func(server surveyedServer) bool { return sameHost(server.Name, machine.Name) })
		}
		if candidates[i] = holding; len(proven) == 1 {
			v.Nodes[i].server = proven[0]
			provenNetworks = append(provenNetworks, v.portsAt(proven[0], machine)[0].NetworkID)
		}
	}
	for i, machine := range v.in.Machines {
		node := &v.Nodes[i]
		beside := xslices.Filter(candidates[i], func(server surveyedServer) bool {
			return slices.Contains(provenNetworks, v.portsAt(server, machine)[0].NetworkID)
		})
		if node.server.ID == "" && len(beside) == 1 {
			node.server = beside[0]
		}
		node.Machine, node.ServerID, node.ServerName, node.Zone = machine, node.server.ID, node.server.Name, node.server.Zone
		v.checkServer(*node, v.Nodes[:i])
	}
	return nil
}

func (v *surveyor) checkServer(node FoundNode, earlier []FoundNode) {
	if node.ServerID == "" {
		v.refuse(problem.New("no server of the project %s, region %s, can be shown to be the node %s, at %s",
			v.ProjectName, v.Region, node.Name, problem.List(xslices.Map(node.Addresses, netip.Addr.String))).
			Next("Check that this is the cluster's cloud login. If the machine is gone, run `kubectl delete node %s`.", node.Name))
		return
	}
	if twin := pick.First(earlier, func(other FoundNode) bool { return other.ServerID == node.ServerID }); twin != nil {
		v.refuse(problem.New("the nodes %s and %s are both the server %s", twin.Name, node.Name, node.ServerID).Next("Delete the Node that is left over."))
	}
	if err := node.server.checkWritable(); err != nil {
		v.refuse(err)
	}
	if id, ok := node.server.Cluster(); ok && !slices.Contains(v.Owners, id) {
		v.Owners = append(v.Owners, id)
	}
}

// portsAt returns the server's ports that have an address of the machine, in the order of those.
func (v *surveyor) portsAt(server surveyedServer, machine Machine) []ports.Port {
	held := v.portsOf(server.ID)
	return xslices.FlatMap(machine.Addresses, func(address netip.Addr) []ports.Port { return xslices.Filter(held, hasAddress(address)) })
}

// sameHost allows for what Nova and Talos make of a server's name.
func sameHost(server, node string) bool {
	plain := strings.NewReplacer("_", "-", " ", "-", ".", "-")
	label := func(name string) string { return plain.Replace(strings.ToLower(strings.Split(name, ".")[0])) }
	return label(server) == label(node) || label(plain.Replace(server)) == label(node)
}

// nameFor returns what a file can call a resource: its name, or its ID if that would be ambiguous.
func nameFor[T any](id string, items []T, identify func(T) (id, name string)) string {
	for _, item := range items {
		if itemID, name := identify(item); itemID == id && name != "" && name == strings.TrimSpace(name) {
			if _, err := openstack.Choose("", name, items, identify); err == nil {
				return name
			}
		}
	}
	return id
}

func (v *surveyor) describeNodes(context.Context) error {
	for i := range v.Nodes {
		node := &v.Nodes[i]
		v.adopt("", "server", node.ServerName, node.ServerID, "the node "+node.Name)
		node.Shape.Flavor = cmp.Or(node.server.Flavor.Name, nameFor(node.server.Flavor.ID, v.flavors, identifyFlavor))
		v.describeDisk(node)
		v.describeServerGroup(node)
		v.describePorts(node)
	}
	v.noteEach("%s: the cloud does not offer the flavor %s, or has several of that name, so a new node needs another", func(node FoundNode) []string {
		if _, err := openstack.Choose("", node.Shape.Flavor, v.flavors, identifyFlavor); err != nil {
			return []string{node.Shape.Flavor}
		}
		return nil
	})
	v.noteEach("%s: %s", func(node FoundNode) (findings []string) {
		disks := len(node.server.Volumes)
		if node.Shape.Disk > 0 {
			disks--
		}
		if node.Shape.Disk > 0 && node.doomedGiB == 0 {
			findings = append(findings, "the boot volume is set to outlive its server, so it stays when the node is removed")
		}
		if disks > len(xslices.Filter(v.volumes, func(volume volumes.Volume) bool {
			return node.server.Holds(volume.ID) && volume.Metadata[volumeCluster] != ""
		})) {
			findings = append(findings, "further volumes are attached, which a new node does not get")
		}
		return findings
	})
	return nil
}

func identifyFlavor(flavor flavors.Flavor) (id, name string) { return flavor.ID, flavor.Name }

func (v *surveyor) describeDisk(node *FoundNode) {
	if image, ok := node.server.Image.(map[string]any); ok && image["id"] != nil {
		node.ImageID, _ = image["id"].(string)
		return
	}
	attached := xslices.Filter(v.volumes, func(volume volumes.Volume) bool { return node.server.Holds(volume.ID) })
	boot := pick.First(attached, func(volume volumes.Volume) bool {
		return slices.ContainsFunc(volume.Attachments, func(at volumes.Attachment) bool { return rootDevice.MatchString(at.Device) })
	})
	if boot == nil {
		v.refuse(problem.New("the server %s boots from a volume that this login cannot find", node.ServerName).Next("Use a login that may list the project's volumes."))
		return
	}
	node.Shape.Disk, node.ImageID = spec.GiB(boot.Size), boot.VolumeImageMetadata["image_id"]
	if boot.VolumeType != v.defaultType {
		node.Shape.VolumeType = boot.VolumeType
	}
	if slices.Contains(node.server.Volumes, AttachedVolume{ID: boot.ID, DeleteOnTermination: true}) {
		node.doomedGiB = boot.Size
		v.adopt("", "volume", cmp.Or(boot.Name, boot.ID), boot.ID, "the boot volume of "+node.Name)
	}
}

func (v *surveyor) describeServerGroup(node *FoundNode) {
	group := pick.First(v.serverGroups, func(group servergroups.ServerGroup) bool { return slices.Contains(group.Members, node.ServerID) })
	if group == nil {
		return
	}
	v.adopt(tagServerGroup, "server group", group.Name, group.ID, "it places the nodes")
	switch policy := policyOf(*group); policy {
	case novaPolicy(spec.AntiAffinityHard):
		node.Shape.AntiAffinity = spec.AntiAffinityHard
	case novaPolicy(spec.AntiAffinitySoft):
	default:
		node.Shape.AntiAffinity = spec.AntiAffinityNone
		v.note("the server group %s has the policy %s, which new nodes do not get", group.Name, policy)
	}
}
