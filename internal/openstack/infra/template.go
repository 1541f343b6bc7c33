package infra

import (
	"fmt"
	"maps"
	"strconv"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
)

// defaultVolumeGiB is the size of a boot volume that the file does not give.
const defaultVolumeGiB = 20

// Template is what a pool's servers are built with, as IDs. It is a stored format.
type Template struct {
	Pool string `json:"pool"`
	// DiskGiB is the file's disk, or 0.
	DiskGiB    int    `json:"diskGiB,omitempty"`
	VolumeType string `json:"volumeType,omitempty"`
	// NoCinder says that the cloud has no boot volumes.
	NoCinder bool   `json:"noCinder,omitempty"`
	ImageID  string `json:"imageID"`
	// LeastDiskGiB and LeastRAM are what Talos and the image need.
	LeastDiskGiB int `json:"leastDiskGiB"`
	LeastRAM     int `json:"leastRAM"`
	// Talos and Kubernetes are the versions of new nodes.
	Talos      string `json:"talos"`
	Kubernetes string `json:"kubernetes"`
	Contract   string `json:"contract"`

	AntiAffinity string `json:"antiAffinity"`
	// NICs start with that on the nodes' subnet.
	NICs []NIC `json:"nics"`
	// PrivateEndpoint, PublicEndpoint and Settings are only recorded on the server.
	PrivateEndpoint string            `json:"privateEndpoint"`
	PublicEndpoint  string            `json:"publicEndpoint"`
	Settings        map[string]string `json:"settings,omitempty"`
}

// NIC describes one port of a node.
type NIC struct {
	NetworkID string `json:"networkID"`
	// SubnetID is set only for the nodes' subnet. On a further network, Neutron chooses.
	SubnetID string `json:"subnetID,omitempty"`
	// SecurityGroupIDs is empty on a network without port security.
	SecurityGroupIDs []string `json:"securityGroupIDs,omitempty"`
}

// Template returns that of a pool whose image is resolved. It is complete once the steps of AfterTemplate are done.
func (l *Layout) Template(pool *Pool) Template {
	addresses, versions := l.Addresses(), l.desired.Versions
	return Template{
		Pool: pool.Name, DiskGiB: int(pool.Disk), VolumeType: pool.VolumeType, NoCinder: l.Volume == nil,
		ImageID: pool.Image.ID, LeastDiskGiB: pool.LeastDiskGiB, LeastRAM: pool.LeastRAM,
		Talos: versions.Talos, Kubernetes: versions.Kubernetes, Contract: versions.Contract,
		AntiAffinity: pool.AntiAffinity, NICs: l.nics(pool),
		PrivateEndpoint: addresses.Private.String(), PublicEndpoint: addresses.Public.String(), Settings: pool.Settings,
	}
}

// AfterTemplate names the steps that a pool's Template waits for.
func AfterTemplate(pool *Pool) []graph.Key {
	return append(AfterAddresses(), stepStateGroup, stepSubnet, pool.Image.Step)
}

func (l *Layout) nics(pool *Pool) []NIC {
	nics := []NIC{{NetworkID: l.networkID, SubnetID: l.SubnetID, SecurityGroupIDs: l.securityGroupIDs(pool, l.desired.Existing)}}
	for _, network := range pool.Networks {
		nics = append(nics, NIC{NetworkID: network.ID, SecurityGroupIDs: l.securityGroupIDs(pool, &network)})
	}
	return nics
}

// securityGroupIDs returns the groups that a pool's ports on that network must be in.
func (l *Layout) securityGroupIDs(pool *Pool, network *ExistingNetwork) []string {
	if network != nil && network.Unfiltered {
		return nil
	}
	ids := append([]string{l.nodeGroupID}, pool.SecurityGroupIDs...)
	if pool.ControlPlane {
		ids = append(ids, l.controlPlaneGroupID)
	}
	return ids
}

// VolumeGiB is the size of the boot volume of a server of that flavor, or 0 if it boots from the flavor's disk.
func (t Template) VolumeGiB(flavor Flavor) int {
	if t.DiskGiB == 0 && (flavor.DiskGiB == 0 || t.VolumeType != "") {
		return max(defaultVolumeGiB, t.LeastDiskGiB)
	}
	return t.DiskGiB
}

// SystemDiskGiB is the size of the disk that a server of that flavor boots from.
func (t Template) SystemDiskGiB(flavor Flavor) int {
	if size := t.VolumeGiB(flavor); size > 0 {
		return size
	}
	return flavor.DiskGiB
}

// Fits says why a server of that flavor could not run the pool's image, or is nil.
func (t Template) Fits(flavor Flavor) error {
	switch disk := t.SystemDiskGiB(flavor); {
	case flavor.RAM < t.LeastRAM:
		return fmt.Errorf("%s has %d MiB of RAM, and these nodes need %d", flavor.Name, flavor.RAM, t.LeastRAM)
	case disk < t.LeastDiskGiB:
		return fmt.Errorf("%s has a disk of %d GiB, and Talos needs %d", flavor.Name, disk, t.LeastDiskGiB)
	case t.NoCinder && t.VolumeGiB(flavor) > 0:
		return fmt.Errorf("%s must boot from a volume, and this cloud has no Cinder", flavor.Name)
	}
	return nil
}

// blueprint is one node to build, for a plan or for the controller.
type blueprint struct {
	Template
	name, zone, flavorID string
	volumeGiB            int
	// notes go into the server's metadata, beside what all servers have.
	notes map[string]string
	// portIDs follows NICs.
	portIDs  []string
	userData []byte
}

func (p Project) serverMetadata(node blueprint) map[string]string {
	values := map[string]string{
		metaOwner: p.Owner.String(), metaNode: node.name, metaPool: node.Pool, metaZone: node.zone, metaPort: node.portIDs[0], metaImage: node.ImageID,
		metaTalos: node.Talos, metaKubernetes: node.Kubernetes, metaContract: node.Contract,
		metaPrivate: node.PrivateEndpoint, metaPublic: node.PublicEndpoint,
	}
	if node.volumeGiB > 0 {
		values[metaVolume] = strconv.Itoa(node.volumeGiB)
	}
	for field, value := range node.Settings {
		values[metaSetting+field] = value
	}
	maps.Copy(values, node.notes)
	metadata := map[string]string{}
	for key, value := range values {
		if value != "" {
			metadata[metaPrefix+key] = value
		}
	}
	return metadata
}

// nodePorts describes a node's ports, in the order of its NICs.
func (p Project) nodePorts(nics []NIC, name, zone string, scaled bool) []ports.CreateOpts {
	var wanted []ports.CreateOpts
	for i, nic := range nics {
		// An empty list, as against none, keeps Neutron's default group off.
		groupIDs := append([]string{}, nic.SecurityGroupIDs...)
		opts := ports.CreateOpts{Name: name, Description: p.portMark(roleExtra, scaled), NetworkID: nic.NetworkID, SecurityGroups: &groupIDs}
		if i == 0 {
			opts.Description, opts.FixedIPs = p.portMark("", scaled), []ports.IP{{SubnetID: nic.SubnetID}}
		}
		if i == 0 && !scaled {
			opts.Name = portName(name, zone)
		}
		wanted = append(wanted, opts)
	}
	return wanted
}
