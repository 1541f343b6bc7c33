package openstack

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// Service is an OpenStack service, by its official type.
type Service string

// The services that a session reaches.
const (
	Identity     Service = "identity"
	Compute      Service = "compute"
	Network      Service = "network"
	Image        Service = "image"
	Volume       Service = "block-storage"
	LoadBalancer Service = "load-balancer"
	KeyManager   Service = "key-manager"
	ObjectStore  Service = "object-store"
)

var services = map[Service]struct {
	name, version string
	aliases       []string
}{
	Identity:     {name: "Keystone", version: "v3"},
	Compute:      {name: "Nova", version: "v2.1"},
	Network:      {name: "Neutron", version: "v2.0"},
	Image:        {name: "Glance", version: "v2"},
	Volume:       {name: "Cinder", version: "v3", aliases: []string{"volumev3", "block-store", "volume"}},
	LoadBalancer: {name: "Octavia", version: "v2.0"},
	KeyManager:   {name: "Barbican", version: "v1"},
	ObjectStore:  {name: "Swift"},
}

// String returns the name by which people know the service, such as Nova.
func (s Service) String() string { return cmp.Or(services[s].name, string(s)) }

type catalog []struct {
	Type      string
	Endpoints []endpoint
}

type endpoint struct {
	Interface, URL, Region string
	RegionID               string `json:"region_id"`
}

func (e endpoint) region() string { return cmp.Or(e.RegionID, e.Region) }

// of lists a service's endpoints, those under its official type first.
func (c catalog) of(service Service) []endpoint {
	var found []endpoint
	for _, name := range append([]string{string(service)}, services[service].aliases...) {
		for _, entry := range c {
			for _, endpoint := range entry.Endpoints {
				_, version, _ := splitVersion(endpoint.URL)
				if entry.Type == name && (service != Volume || version == "" || strings.HasPrefix(version, "v3")) {
					found = append(found, endpoint)
				}
			}
		}
	}
	return found
}

func (c catalog) regions(service Service, via string) []string {
	var regions []string
	for _, endpoint := range c.of(service) {
		if endpoint.Interface == via && endpoint.region() != "" && !slices.Contains(regions, endpoint.region()) {
			regions = append(regions, endpoint.region())
		}
	}
	return regions
}

// A version is the last segment of an endpoint's path, or the last before a project's ID.
var versionInURL = regexp.MustCompile(`^(\w+://[^/]+(?:/.*)?)/(v\d+(?:\.\d+)?)(/[^/]+)?$`)

// splitVersion cuts https://host/volume/v3/ID into https://host/volume, v3 and /ID.
func splitVersion(address string) (root, version, project string) {
	address = strings.TrimRight(address, "/")
	// In /v1/compute the version is a gateway's own, and what follows is no project.
	if parts := versionInURL.FindStringSubmatch(address); parts != nil && !slices.Contains(pathPrefixes, parts[3]) {
		return parts[1], parts[2], parts[3]
	}
	return address, "", ""
}

var pathPrefixes = []string{"/identity", "/compute", "/network", "/networking", "/image", "/volume", "/load-balancer"}

func (s *Session) interfaceOf(service Service) string {
	return cmp.Or(s.Credentials.Services[string(service)].Interface, s.Credentials.Interface)
}

// endpoint returns the base of a service's API, or "" if there is none.
func (s *Session) endpoint(service Service) string {
	address := strings.ReplaceAll(s.Credentials.Services[string(service)].Endpoint, "$(project_id)s", s.ProjectID)
	if service == Identity {
		// The login has shown that this address works, which the catalog's may not.
		address = cmp.Or(address, s.Credentials.AuthURL)
	}
	for _, endpoint := range s.catalog.of(service) {
		if endpoint.Interface == s.interfaceOf(service) && (s.Region == "" || s.Region == endpoint.RegionID || s.Region == endpoint.Region) {
			address = cmp.Or(address, endpoint.URL)
		}
	}
	if address == "" {
		return ""
	}
	if service == ObjectStore {
		// This is the account's own address. Swift has /v1/AUTH_ID, and Ceph has /swift/v1 with or without the account.
		return strings.TrimRight(address, "/") + "/"
	}
	root, version, project := splitVersion(address)
	if version == "" && service == Volume {
		// Cinder needs the project in the path before 3.67, and takes it still.
		project = "/" + s.ProjectID
	}
	if version == "" || service == Image {
		version = services[service].version
	}
	return root + "/" + version + project + "/"
}

// Types returns a service's official type and those that the catalog has it by. Its operator may have given it any of them.
func (s *Session) Types(service Service) []string {
	types := []string{string(service)}
	for _, alias := range services[service].aliases {
		for _, entry := range s.catalog {
			if entry.Type == alias && !slices.Contains(types, alias) {
				types = append(types, alias)
			}
		}
	}
	return types
}

// Addresses returns the catalog's URLs of a service in the session's region, by interface.
func (s *Session) Addresses(service Service) map[string]string {
	addresses := map[string]string{}
	for _, endpoint := range s.catalog.of(service) {
		if s.Region == endpoint.RegionID || s.Region == endpoint.Region {
			addresses[endpoint.Interface] = endpoint.URL
		}
	}
	return addresses
}

// Require says which of the services cannot be used, and what the catalog offers instead.
func (s *Session) Require(wanted ...Service) error {
	var missing []error
	for _, service := range wanted {
		if client := s.clients()[service]; client == nil || *client == nil {
			missing = append(missing, s.notInCatalog(service))
		} else if service == Compute {
			missing = append(missing, s.computeErr)
		}
	}
	return errors.Join(missing...)
}

func (s *Session) notInCatalog(service Service) error {
	via, name := s.interfaceOf(service), fmt.Sprintf("%s (%s)", service, string(service))
	var interfaces, regions, types []string
	for _, endpoint := range s.catalog.of(service) {
		regions = append(regions, endpoint.region())
		if s.Region == "" || endpoint.region() == s.Region {
			interfaces = append(interfaces, endpoint.Interface)
		}
	}
	for _, entry := range s.catalog {
		if len(entry.Endpoints) > 0 {
			types = append(types, entry.Type)
		}
	}
	list := func(names []string) string {
		return cmp.Or(problem.List(pick.Distinct(names)), "nothing")
	}
	switch {
	case len(interfaces) > 0:
		return problem.New("%s has no %s interface in region %q", name, via, s.Region).
			Next("Set interface in clouds.yaml, or OS_INTERFACE, to one of: %s.", list(interfaces))
	case len(regions) > 0:
		return problem.New("this cloud has no %s in region %q", name, s.Region).Next("The catalog has it in: %s.", list(regions))
	}
	return problem.New("this cloud has no %s", name).Next("The catalog offers: %s.", list(types))
}
