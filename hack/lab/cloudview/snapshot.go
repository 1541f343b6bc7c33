package cloudview

import (
	"net/netip"
	"slices"
	"strings"
	"time"
)

// Snapshot is what all projects held at one reading. It is never changed.
type Snapshot struct {
	Servers       []Server
	Ports         []Port
	Networks      []Network
	Subnets       []Subnet
	Routers       []Router
	FloatingIPs   []FloatingIP
	Rules         []Rule
	LoadBalancers []LoadBalancer

	// portsByDevice spares PortsOf a search in a snapshot that was read.
	portsByDevice map[string][]*Port
}

// Lag is how much later the stand-ins may act in a cloud of this size, so that hundreds of nodes leave the machine to the real programs.
func (s *Snapshot) Lag() time.Duration {
	return time.Duration(max(len(s.Servers)-20, 0)) * 2 * time.Millisecond
}

// Ref names another resource.
type Ref struct {
	ID string `json:"id"`
}

// Server is a Nova server as an administrator sees it.
type Server struct {
	TaskState        string `json:"OS-EXT-STS:task_state"`
	ID, Name, Status string
	Hostname         string `json:"OS-EXT-SRV-ATTR:hostname"`
	UserData         []byte `json:"OS-EXT-SRV-ATTR:user_data"`
	Zone             string `json:"OS-EXT-AZ:availability_zone"`
	Volumes          []Ref  `json:"os-extended-volumes:volumes_attached"`
	Image            any    // a reference, or "" when booted from a volume
	Flavor           Ref
	Hardware         Hardware `json:"-"` // known once the server has been ACTIVE
}

// Hardware is what a server's flavor and image give it.
type Hardware struct {
	Name       string
	VCPUs, RAM int
	Disk       int    // in GiB: the flavor's, or the boot volume's
	OSVersion  string `json:"-"` // the image's os_version property
	Schematic  string `json:"-"` // its Image Factory schematic, if a property names one
}

// FixedIP is one address of a port.
type FixedIP struct {
	SubnetID string     `json:"subnet_id"`
	Address  netip.Addr `json:"ip_address"`
}

// Port is a Neutron port.
type Port struct {
	ID, Name  string
	MAC       string    `json:"mac_address"`
	NetworkID string    `json:"network_id"`
	DeviceID  string    `json:"device_id"`
	Owner     string    `json:"device_owner"`
	Created   string    `json:"created_at"`
	Up        bool      `json:"admin_state_up"`
	Secured   *bool     `json:"port_security_enabled"`
	Groups    []string  `json:"security_groups"`
	FixedIPs  []FixedIP `json:"fixed_ips"`
	Pairs     []struct {
		Address string `json:"ip_address"`
	} `json:"allowed_address_pairs"`
}

// Network is a Neutron network.
type Network struct {
	ID       string
	MTU      int
	Physical string `json:"provider:physical_network"`
}

// Subnet is a Neutron subnet.
type Subnet struct {
	ID          string
	NetworkID   string `json:"network_id"`
	CIDR        netip.Prefix
	Gateway     netip.Addr   `json:"gateway_ip"`
	DHCP        bool         `json:"enable_dhcp"`
	Nameservers []netip.Addr `json:"dns_nameservers"`
}

// Router is a Neutron router.
type Router struct {
	ID      string
	Gateway struct {
		FixedIPs []FixedIP `json:"external_fixed_ips"`
	} `json:"external_gateway_info"`
}

// FloatingIP is a Neutron floating IP.
type FloatingIP struct {
	Address netip.Addr `json:"floating_ip_address"`
	Fixed   netip.Addr `json:"fixed_ip_address"`
	PortID  string     `json:"port_id"`
}

// LoadBalancer is an Octavia load balancer with its children.
type LoadBalancer struct {
	ID, Name, Provider string
	Status             string     `json:"provisioning_status"`
	Updated            string     `json:"updated_at"`
	Up                 bool       `json:"admin_state_up"`
	Address            netip.Addr `json:"vip_address"`
	NetworkID          string     `json:"vip_network_id"`
	Listeners          []Listener
}

// Listener is an Octavia listener. Its timeouts are in milliseconds.
type Listener struct {
	ID, Protocol  string
	Status        string   `json:"provisioning_status"`
	Port          uint16   `json:"protocol_port"`
	Up            bool     `json:"admin_state_up"`
	AllowedCIDRs  []string `json:"allowed_cidrs"`
	ClientTimeout int      `json:"timeout_client_data"`
	MemberTimeout int      `json:"timeout_member_data"`
	PoolID        string   `json:"default_pool_id"`
	Members       []Member `json:"-"`
	Monitor       *Monitor `json:"-"`
}

// Member is a member of a listener's default pool.
type Member struct {
	Address     netip.Addr
	Weight      int
	Port        uint16 `json:"protocol_port"`
	MonitorPort uint16 `json:"monitor_port"`
	SubnetID    string `json:"subnet_id"`
	Up          bool   `json:"admin_state_up"`
}

// Monitor is a pool's health monitor.
type Monitor struct {
	Type  string
	Path  string `json:"url_path"`
	Codes string `json:"expected_codes"`
	Pools []Ref
}

// Port returns the port with that ID, or nil.
func (s *Snapshot) Port(id string) *Port {
	if i := slices.IndexFunc(s.Ports, func(p Port) bool { return p.ID == id }); i >= 0 {
		return &s.Ports[i]
	}
	return nil
}

// PortsOf returns a device's ports that have an address, oldest first.
func (s *Snapshot) PortsOf(deviceID string) []*Port {
	if s.portsByDevice == nil {
		return s.groupPorts()[deviceID]
	}
	return s.portsByDevice[deviceID]
}

func (s *Snapshot) groupPorts() map[string][]*Port {
	byDevice := map[string][]*Port{}
	for i := range s.Ports {
		if p := &s.Ports[i]; len(p.FixedIPs) > 0 {
			byDevice[p.DeviceID] = append(byDevice[p.DeviceID], p)
		}
	}
	for _, ports := range byDevice {
		slices.SortStableFunc(ports, func(a, b *Port) int { return strings.Compare(a.Created, b.Created) })
	}
	return byDevice
}

// Subnet returns the subnet with that ID, or the zero value.
func (s *Snapshot) Subnet(id string) Subnet {
	if i := slices.IndexFunc(s.Subnets, func(n Subnet) bool { return n.ID == id }); i >= 0 {
		return s.Subnets[i]
	}
	return Subnet{}
}

// MTU returns the MTU of the network with that ID.
func (s *Snapshot) MTU(networkID string) int {
	if i := slices.IndexFunc(s.Networks, func(n Network) bool { return n.ID == networkID }); i >= 0 {
		return s.Networks[i].MTU
	}
	return 1500
}

// Has reports whether addr is one of the port's fixed addresses.
func (p *Port) Has(addr netip.Addr) bool {
	return slices.ContainsFunc(p.FixedIPs, func(ip FixedIP) bool { return ip.Address == addr })
}

// Paired reports whether one of the port's allowed address pairs covers addr.
func (p *Port) Paired(addr netip.Addr) bool {
	for _, pair := range p.Pairs {
		if Covers(pair.Address, addr) {
			return true
		}
	}
	return false
}

// Filtered reports whether security groups and anti-spoofing apply to the port.
func (p *Port) Filtered() bool { return p.Secured == nil || *p.Secured }

// Covers reports whether text, an address or a CIDR, includes addr.
func Covers(text string, addr netip.Addr) bool {
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return prefix.Contains(addr)
	}
	return text == addr.String()
}
