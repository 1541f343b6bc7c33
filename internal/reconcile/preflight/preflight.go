// Package preflight owns finding out, before the first write, whether a cloud
// can hold what a cluster.yaml asks for. It reports all its findings at once.
package preflight

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Result is a file resolved against a cloud.
type Result struct {
	// Desired is nil if the findings leave too little to plan with.
	Desired *infra.Desired
	// Why says how the endpoint's mode was chosen.
	Why string
	// Provider is Octavia's, or "" if the CCM can make no load balancer here.
	Provider string
	// MTU is that of the nodes' network, if it exists.
	MTU     int
	Uploads []Upload
	// StaticNetworks are the pools' further networks that have no DHCP for IPv4, as the file names them.
	StaticNetworks []string
	// Storage is nil if the cluster is to have no CSI driver.
	Storage *Storage
	// Warnings include what this login may not read, and so is unchecked.
	Warnings []string

	// missing counts the servers that each pool lacks.
	missing map[*infra.Pool]int
	// smallest holds, for each pool that scales, the pool with the least of its flavors.
	smallest map[*infra.Pool]*infra.Pool
	// defaultVolumeType is that of a boot volume whose pool names none, or "" if it is unknown.
	defaultVolumeType string
	// SkippedPatches holds the fields of the patches that a reader cannot try.
	SkippedPatches []string
}

// Upload is an image that Glance lacks.
type Upload struct {
	Source image.Source
	Image  *infra.Image
}

// Options adjust Resolve.
type Options struct {
	// FactoryURL is that of the Image Factory.
	FactoryURL string
	// Templates names pools to resolve even if they need no server now, as the controller may build one at any time.
	Templates []string
}

// check collects the findings of reads that run side by side.
type check struct {
	observed *infra.Observed
	file     *spec.Cluster
	desired  *infra.Desired
	opts     Options
	Result

	mu       sync.Mutex
	findings []error
}

// Resolve turns the file's names into the cloud's IDs and chooses the endpoint.
// It writes nothing. The result is not nil, even with an error.
func Resolve(ctx context.Context, observed *infra.Observed, membership infra.Membership, file *spec.Cluster, opts Options) (*Result, error) {
	c := &check{observed: observed, file: file, opts: opts, desired: &infra.Desired{Spec: file, Membership: membership}}
	c.missing, c.smallest = map[*infra.Pool]int{}, map[*infra.Pool]*infra.Pool{}
	for _, wanted := range file.Pools() {
		pool := &infra.Pool{NodePool: wanted, Image: &infra.Image{}}
		c.desired.Pools = append(c.desired.Pools, pool)
		c.missing[pool] = max(membership.Missing(observed, pool.Name, pool.Count), 0)
	}
	c.checkRoles()
	var placed bool
	var reads sync.WaitGroup
	reads.Go(func() { placed = c.resolveEndpoint(ctx) })
	reads.Go(func() { c.resolveAttachments(ctx) })
	reads.Go(func() { c.resolveMachines(ctx) })
	reads.Go(func() { c.resolveStorage(ctx) })
	reads.Wait()
	if err := ctx.Err(); err != nil {
		return &c.Result, err
	}
	if placed {
		c.Desired = c.desired
		c.checkMaxima(ctx)
	}
	c.Warnings = pick.Distinct(c.Warnings)
	slices.SortFunc(c.findings, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	return &c.Result, errors.Join(xslices.Deduplicate(c.findings, error.Error)...)
}

func (c *check) checkRoles() {
	if c.observed.ReadOnly() && !c.observed.Reader {
		c.add(problem.New("this login has only the role %s in the project %s", strings.Join(c.observed.Roles, ", "), c.observed.ProjectName).
			Next("Use a login with the role member."))
	}
}

// add records a finding, and reports whether there was one.
func (c *check) add(err error) bool {
	if err == nil {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.findings = append(c.findings, problem.Split(err)...)
	return true
}

// wrong records that the cloud cannot give what a field asks for.
func (c *check) wrong(field, cause, next string) {
	c.add(problem.New("%s: %s", c.file.Locate(field), cause).Next("%s", next))
}

func (c *check) warn(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.Warnings = append(c.Warnings, fmt.Sprintf(format, args...))
}

// unreadable handles a failed read of something that a run can do without.
func (c *check) unreadable(what string, err error) bool {
	if openstack.IsForbidden(err) || openstack.IsNotFound(err) {
		c.warn("unchecked: %s, which this login may not read", what)
		return true
	}
	return c.add(err)
}

// choose finds what the user named, by ID or else by name. Two of one name are a finding.
func choose[T any](c *check, field, kind, given string, items []T, identify func(T) (id, name string)) *T {
	match, err := openstack.Choose(kind, given, items, identify)
	if err != nil {
		c.wrong(field, problem.Cause(err), problem.NextStep(err))
		return nil
	}
	return &match
}

func element(field string, i int) string { return fmt.Sprintf("%s[%d]", field, i) }

// TrialInput is like the nodes' own, but with throw-away secrets and a made-up endpoint.
func (r *Result) TrialInput(file *spec.Cluster) (machineconfig.Input, error) {
	desired := r.Desired
	trial, err := machineconfig.Offline(file)
	trial.NodeSubnet = desired.Subnet()
	trial.Endpoint = desired.Subnet().Addr().Next()
	trial.TalosVersion = desired.Versions.Talos
	trial.KubernetesVersion = desired.Versions.Kubernetes
	trial.Contract = desired.Versions.Contract
	trial.SharedVIP = desired.Endpoint.Backend == infra.BackendSharedIP
	trial.SkippedPatches = r.SkippedPatches
	return trial, err
}

// getJSON reads what gophercloud has no call for.
func getJSON(ctx context.Context, client *gophercloud.ServiceClient, url string, reply any) error {
	_, err := client.Get(ctx, url, reply, nil)
	return err
}
