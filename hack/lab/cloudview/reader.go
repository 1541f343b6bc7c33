package cloudview

import (
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"golang.org/x/sync/errgroup"
)

// Reader takes snapshots with an administrator's login. It is for one goroutine at a time.
type Reader struct {
	Client *Client
	// Thrifty rereads Octavia's children only around a change of a load
	// balancer, which spares a real cloud most of the calls.
	Thrifty bool

	hardware      map[string]Hardware // of every server that has run and is not known to be gone
	listed, known []LoadBalancer
	changed       time.Time
}

// Read lists everything that the stand-ins act on.
func (r *Reader) Read(ctx context.Context) (*Snapshot, error) {
	var s Snapshot
	c := r.Client
	// Servers and load balancers come first, so that the ports of whatever is ACTIVE are seen.
	err := fill(ctx, &s.Servers, c.Compute, "servers/detail?all_tenants=1", "servers")
	if err != nil {
		return nil, err
	}
	if err := r.addUnlisted(ctx, &s); err != nil {
		return nil, err
	}
	s.LoadBalancers, err = r.loadBalancers(ctx)
	err = errors.Join(err,
		fill(ctx, &s.FloatingIPs, c.Network, "floatingips", "floatingips"),
		fill(ctx, &s.Ports, c.Network, "ports", "ports"),
		fill(ctx, &s.Networks, c.Network, "networks", "networks"),
		fill(ctx, &s.Subnets, c.Network, "subnets", "subnets"),
		fill(ctx, &s.Routers, c.Network, "routers", "routers"),
		fill(ctx, &s.Rules, c.Network, "security-group-rules", "security_group_rules"),
		r.addHardware(ctx, s.Servers))
	if err != nil {
		return nil, err
	}
	s.portsByDevice = s.groupPorts()
	return &s, nil
}

func fill[T any](ctx context.Context, into *[]T, service *gophercloud.ServiceClient, path, key string) (err error) {
	*into, err = List[T](ctx, service, path, key)
	return err
}

func (r *Reader) loadBalancers(ctx context.Context) ([]LoadBalancer, error) {
	octavia := r.Client.LoadBalancer
	listed, err := List[LoadBalancer](ctx, octavia, "lbaas/loadbalancers", "loadbalancers")
	if err != nil || len(listed) == 0 {
		return nil, err
	}
	now := time.Now()
	if !reflect.DeepEqual(listed, r.listed) {
		r.listed, r.changed = listed, now
	}
	if r.Thrifty && r.changed.IsZero() {
		return r.known, nil
	}
	var listeners []Listener
	var monitors []Monitor
	if err := errors.Join(
		fill(ctx, &listeners, octavia, "lbaas/listeners", "listeners"),
		fill(ctx, &monitors, octavia, "lbaas/healthmonitors", "healthmonitors"),
	); err != nil {
		return nil, err
	}
	full := slices.Clone(listed)
	for i := range full {
		full[i].Listeners = nil
		for _, l := range listeners {
			if !slices.ContainsFunc(listed[i].Listeners, func(ref Listener) bool { return ref.ID == l.ID }) {
				continue
			}
			if l.PoolID != "" {
				if err := fill(ctx, &l.Members, octavia, "lbaas/pools/"+l.PoolID+"/members", "members"); err != nil {
					return nil, err
				}
			}
			if m := slices.IndexFunc(monitors, func(m Monitor) bool { return slices.Contains(m.Pools, Ref{l.PoolID}) }); m >= 0 {
				l.Monitor = &monitors[m]
			}
			full[i].Listeners = append(full[i].Listeners, l)
		}
	}
	r.known = full
	if now.Sub(r.changed) > time.Second { // updated_at has whole seconds, so a second change can hide behind the first
		r.changed = time.Time{}
	}
	return full, nil
}

// addUnlisted asks after servers that the list left out: a stale list must not cost a node its disk.
func (r *Reader) addUnlisted(ctx context.Context, s *Snapshot) error {
	unlisted := slices.DeleteFunc(slices.Sorted(maps.Keys(r.hardware)), func(id string) bool {
		return slices.ContainsFunc(s.Servers, func(server Server) bool { return server.ID == id })
	})
	found, err := readEach(unlisted, func(id string) (*Server, error) {
		var reply struct{ Server *Server }
		err := Get(ctx, r.Client.Compute, "servers/"+id, &reply)
		if gophercloud.ResponseCodeIs(err, http.StatusNotFound) {
			return nil, nil
		}
		return reply.Server, err
	})
	for i, server := range found {
		if server == nil {
			delete(r.hardware, unlisted[i])
		} else {
			s.Servers = append(s.Servers, *server)
		}
	}
	return err
}

func (r *Reader) addHardware(ctx context.Context, servers []Server) error {
	if r.hardware == nil {
		r.hardware = map[string]Hardware{}
	}
	started := slices.DeleteFunc(slices.Clone(servers), func(server Server) bool {
		_, known := r.hardware[server.ID]
		return known || server.Status != "ACTIVE"
	})
	found, err := readEach(started, func(server Server) (Hardware, error) { return r.readHardware(ctx, server) })
	for i, hardware := range found {
		r.hardware[started[i].ID] = hardware
	}
	for i, server := range servers {
		servers[i].Hardware = r.hardware[server.ID]
	}
	return err
}

// readEach reads side by side, as no node boots meanwhile. It returns all results, or none.
func readEach[K, V any](keys []K, read func(K) (V, error)) ([]V, error) {
	var group errgroup.Group
	group.SetLimit(32)
	found := make([]V, len(keys))
	for i, key := range keys {
		group.Go(func() (err error) {
			found[i], err = read(key)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return found, nil
}

func (r *Reader) readHardware(ctx context.Context, server Server) (Hardware, error) {
	// A server outlives its flavor and its image.
	get := func(service *gophercloud.ServiceClient, path string, out any) error {
		if err := Get(ctx, service, path, out); !gophercloud.ResponseCodeIs(err, http.StatusNotFound) {
			return err
		}
		return nil
	}
	var found struct {
		Flavor Hardware
		Volume struct {
			Size  int
			Image map[string]any `json:"volume_image_metadata"`
		}
	}
	err := get(r.Client.Compute, "flavors/"+server.Flavor.ID, &found)
	ref, _ := server.Image.(map[string]any)
	imageID, _ := ref["id"].(string)
	for _, volume := range server.Volumes {
		if imageID == "" && r.Client.Volume != nil {
			err = errors.Join(err, get(r.Client.Volume, "volumes/"+volume.ID, &found))
			imageID, _ = found.Volume.Image["image_id"].(string)
			found.Flavor.Disk = found.Volume.Size
		}
	}
	properties := found.Volume.Image
	if imageID != "" {
		err = errors.Join(err, get(r.Client.Image, "images/"+imageID, &properties))
	}
	for name, value := range properties {
		if text, _ := value.(string); name == "os_version" {
			found.Flavor.OSVersion = text
		} else if strings.Contains(name, "schematic") && len(text) == 2*sha256.Size {
			found.Flavor.Schematic = text
		}
	}
	return found.Flavor, err
}
