package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
)

const (
	cloudsYAML = `clouds:
  lab:
    auth: {auth_url: %q, username: %q, password: %q, project_name: %[2]q, user_domain_name: Default, project_domain_name: Default}
    region_name: RegionOne
    identity_api_version: 3
`
	sweepLimit = 10 * time.Minute
)

// project is made on the real cloud for one run. Whatever it holds is therefore
// the benchmark's, whichever tool made it and however that tool ended.
type project struct {
	admin, user *cloudview.Client
	id, userID  string
	clouds      []byte
	// empty is its inventory at the start.
	empty []string
}

// create may fail half way. remove undoes as much as it did.
func (p *project) create(ctx context.Context, scratch string) error {
	keystone, name, password := p.admin.Identity, "bench-"+strings.ToLower(rand.Text()[:8]), rand.Text()
	ids, err := send(ctx, keystone, `POST projects {"project": {"name": %q, "domain_id": "default"}}`, name)
	if err != nil {
		return err
	}
	p.id = ids[0]
	if ids, err = send(ctx, keystone, `POST users {"user": {"name": %q, "domain_id": "default", "password": %q}}`, name, password); err != nil {
		return err
	}
	p.userID = ids[0]
	roles, err := cloudview.List[struct{ ID, Name string }](ctx, keystone, "roles", "roles")
	for _, role := range roles {
		if err == nil && (role.Name == "member" || role.Name == "load-balancer_member") {
			_, err = send(ctx, keystone, "PUT projects/%s/users/%s/roles/%s", p.id, p.userID, role.ID)
		}
	}
	p.clouds = fmt.Appendf(nil, cloudsYAML, strings.TrimSuffix(keystone.Endpoint, "/"), name, password)
	file := filepath.Join(scratch, "direct.yaml")
	if err := errors.Join(err, os.WriteFile(file, p.clouds, 0o600)); err != nil {
		return err
	}
	if p.user, err = cloudview.Connect(ctx, file, "lab"); err != nil {
		return err
	}
	p.empty, err = p.user.Inventory(ctx)
	return err
}

// holdings returns the IDs, by kind, of what the project has gained.
func (p *project) holdings(ctx context.Context) (map[string][]string, error) {
	lines, err := p.user.Inventory(ctx)
	held := map[string][]string{}
	for _, line := range lines {
		if words := strings.Fields(line); !slices.Contains(p.empty, line) {
			held[words[0]] = append(held[words[0]], words[1])
		}
	}
	return held, err
}

// emptied checks the finish line of a removal.
func (p *project) emptied(ctx context.Context) error {
	held, err := p.holdings(ctx)
	if err == nil && len(held) > 0 {
		return fmt.Errorf("the removal left %v", held)
	}
	return err
}

// sweep deletes what the project has gained. A refused delete is tried again, until what it waits for has gone.
func (p *project) sweep(ctx context.Context) error {
	return wait.Paced(ctx, "the project "+p.id+" to be empty", sweepLimit, wait.Gently, func(ctx context.Context) (string, error) {
		held, err := p.holdings(ctx)
		if err != nil {
			return err.Error(), nil
		} else if len(held) == 0 {
			return "", nil
		}
		each := func(kind string, service *gophercloud.ServiceClient, call string) {
			for _, id := range held[kind] {
				_, _ = send(ctx, service, call, id)
			}
		}
		neutron := p.user.Network
		each("server", p.user.Compute, "DELETE servers/%s")
		each("floatingip", neutron, "DELETE floatingips/%s")
		each("loadbalancer", p.user.LoadBalancer, "DELETE lbaas/loadbalancers/%s?cascade=true")
		if len(held["server"])+len(held["loadbalancer"]) == 0 {
			each("volume", p.user.Volume, "DELETE volumes/%s")
			each("server_group", p.user.Compute, "DELETE os-server-groups/%s")
			each("port", neutron, "DELETE ports/%s")
			for _, router := range held["router"] {
				each("subnet", neutron, "PUT routers/"+router+`/remove_router_interface {"subnet_id": %q}`)
			}
			each("router", neutron, "DELETE routers/%s")
			each("network", neutron, "DELETE networks/%s")
			each("security_group", neutron, "DELETE security-groups/%s")
		}
		return fmt.Sprint(held), nil
	})
}

// remove keeps a project that cannot be emptied, as its resources would outlive it.
func (p *project) remove(ctx context.Context) error {
	var errs []error
	drop := func(service *gophercloud.ServiceClient, path, id string) {
		if id != "" {
			_, err := send(ctx, service, "DELETE %s/%s", path, id)
			errs = append(errs, err)
		}
	}
	if p.user != nil {
		if p.empty != nil {
			if err := p.sweep(ctx); err != nil {
				return err
			}
		}
		images, err1 := ownImages(ctx, p.user)
		for _, image := range images {
			drop(p.user.Image, "images", image.ID)
		}
		// Only an administrator may delete the default group.
		groups, err2 := cloudview.List[cloudview.Ref](ctx, p.user.Network, "security-groups?project_id="+p.id, "security_groups")
		for _, group := range groups {
			drop(p.admin.Network, "security-groups", group.ID)
		}
		errs = append(errs, err1, err2)
	}
	drop(p.admin.Identity, "users", p.userID)
	drop(p.admin.Identity, "projects", p.id)
	return errors.Join(errs...)
}

// finished checks the finish line that all tools share.
func (p *project) finished(ctx context.Context, nodes int) error {
	servers, err := cloudview.List[cloudview.Ref](ctx, p.user.Compute, "servers?status=ACTIVE", "servers")
	if err != nil {
		return err
	}
	balancers, err := cloudview.List[cloudview.Ref](ctx, p.user.LoadBalancer, "lbaas/loadbalancers?provisioning_status=ACTIVE", "loadbalancers")
	if err == nil && (len(servers) != nodes || len(balancers) != 1) {
		return fmt.Errorf("%d servers and %d load balancers are ACTIVE, not %d and 1", len(servers), len(balancers), nodes)
	}
	return err
}
