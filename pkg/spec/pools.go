package spec

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/labels"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
)

// NodePool is the control plane or a pool of workers, in one shape.
type NodePool struct {
	// Name is the pool's name, or ControlPlanePool.
	Name string
	// Field is the pool's place in the file: "controlPlane" or "workers[0]".
	Field string
	// ControlPlane tells the control plane from workers.
	ControlPlane bool
	// Count is the number of nodes.
	Count int
	// Autoscale is nil for a pool of a fixed size.
	Autoscale *Autoscale
	Machine
}

// Pools lists the control plane and then the workers.
func (c *Cluster) Pools() []NodePool {
	pools := []NodePool{{
		Name: ControlPlanePool, Field: "controlPlane", ControlPlane: true,
		Count: c.ControlPlane.Count, Machine: c.ControlPlane.Machine,
	}}
	for i, pool := range c.Workers {
		pools = append(pools, NodePool{
			Name: pool.Name, Field: item("workers", i), Count: *cmp.Or(pool.Count, new(1)), Autoscale: pool.Autoscale, Machine: pool.Machine,
		})
	}
	return pools
}

// SchedulableControlPlanes reports whether workloads may run on the control
// planes: as the file says, or else only if there can be no worker.
func (c *Cluster) SchedulableControlPlanes() bool {
	if c.ControlPlane.Schedulable != nil {
		return *c.ControlPlane.Schedulable
	}
	return !slices.ContainsFunc(c.Workers, func(pool Pool) bool { return pool.Count == nil || *pool.Count > 0 || pool.Autoscale != nil })
}

// Extensions lists the system extensions of a pool's image, sorted.
func (c *Cluster) Extensions(pool NodePool) []string {
	all := slices.Concat(c.Talos.Extensions, pool.Extensions)
	if c.Talos.Tailscale != nil {
		all = append(all, "siderolabs/tailscale")
	}
	return pick.Distinct(all)
}

const (
	// maxNodes is what Kubernetes itself is built for.
	maxNodes = 5000
	maxPools = 200
	// minDisk is what Talos needs.
	minDisk = 10
	maxDisk = 64 * 1024
	// A node is named NAME-POOL-SUFFIX, which must be one DNS label.
	maxNameAndPool = 63 - len("--") - 5
)

func (v validator) pools() {
	c := v.c
	c.ControlPlane.Count = cmp.Or(c.ControlPlane.Count, 3)
	if !slices.Contains([]int{1, 3, 5, 7}, c.ControlPlane.Count) {
		v.add("controlPlane.count", "etcd needs a majority, so an even member adds risk and no safety.",
			"must be 1, 3, 5 or 7, not %d", c.ControlPlane.Count)
	}
	if most := maxNameAndPool - len(ControlPlanePool); len(c.Name) > most {
		v.add("name", fmt.Sprintf("Use at most %d.", most), "has %d characters, too many for node names of at most 63", len(c.Name))
	}
	v.machine("controlPlane", &c.ControlPlane.Machine)
	v.projectLabel()

	if len(c.Workers) > maxPools {
		v.add("workers", "Join pools that are alike.", "%d pools are more than the limit of %d", len(c.Workers), maxPools)
		return
	}
	first := map[string]string{}
	for i := range c.Workers {
		field, pool := item("workers", i), &c.Workers[i]
		v.name(field+".name", pool.Name)
		switch excess := len(c.Name) + len(pool.Name) - maxNameAndPool; {
		case pool.Name == ControlPlanePool:
			v.add(field+".name", "Choose another name.", "%q is the pool of the control planes", pool.Name)
		case first[pool.Name] != "":
			v.add(field+".name", "Give each pool its own name.", "%q is also the name of %s", truncate(pool.Name), first[pool.Name])
		case excess > 0 && !v.isReported("name"):
			v.add(field+".name", fmt.Sprintf("Shorten the pool's or the cluster's name by %d.", excess),
				"node names such as %s-%s-x7k2p would be longer than 63 characters", c.Name, truncate(pool.Name))
		}
		first[pool.Name] = cmp.Or(first[pool.Name], field)
		if pool.Count == nil {
			pool.Count = new(1)
		}
		if *pool.Count < 0 || *pool.Count > maxNodes {
			v.add(field+".count", "Write the number of nodes.", "must be from 0 to the limit of %d, not %d", maxNodes, *pool.Count)
		}
		v.rollout(field, pool)
		v.machine(field, &pool.Machine)
		v.autoscale(field, pool)
	}
	if nodes := v.nodes(); nodes > maxNodes {
		v.add("workers", "Split them over several clusters.", "%d nodes are more than the limit of %d", nodes, maxNodes)
	}
}

func (v validator) rollout(field string, pool *Pool) {
	if pool.MaxSurge == nil {
		pool.MaxSurge = new(1)
	}
	for name, value := range map[string]int{"maxSurge": *pool.MaxSurge, "maxUnavailable": pool.MaxUnavailable} {
		if value < 0 || value > maxNodes {
			v.add(field+"."+name, "Write a number of nodes.", "must be from 0 to the limit of %d, not %d", maxNodes, value)
		}
	}
	if *pool.MaxSurge == 0 && pool.MaxUnavailable == 0 {
		v.add(field+".maxSurge", "Set maxUnavailable to 1 or more.", "is 0, and so is maxUnavailable, so no node could ever be replaced")
	}
}

// nodes counts the nodes of the pools whose count is valid.
func (v validator) nodes() int {
	total := 0
	for _, pool := range v.c.Pools() {
		if !v.isReported(pool.Field + ".count") {
			total += pool.Count
		}
		if pool.Autoscale != nil && !v.isReported(pool.Field+".count") && !v.isReported(pool.Field+".autoscale.max") {
			total += pool.Autoscale.Max - pool.Count
		}
	}
	return total
}

func (v validator) machine(field string, m *Machine) {
	if m.Flavor == "" {
		v.add(field+".flavor", "`openstack flavor list` shows the choices.", "is required")
	}
	v.text(field+".flavor", m.Flavor)
	if m.Disk != 0 && (m.Disk < minDisk || m.Disk > maxDisk) {
		v.add(field+".disk", "Talos needs 10 GiB. Leave the field out to boot from the flavor's disk.",
			"must be from %d to %d GiB, not %d", minDisk, maxDisk, m.Disk)
	}
	v.text(field+".volumeType", m.VolumeType)
	v.texts(field+".zones", m.Zones)
	v.texts(field+".networks", m.Networks)
	v.texts(field+".securityGroups", m.SecurityGroups)
	if i := slices.Index(m.Networks, v.c.Network.Existing); i >= 0 {
		v.add(item(field+".networks", i), "Every node has a port there already. Remove it here.", "is also network.existing")
	}
	choose(v, field+".upgrade", &m.Upgrade, UpgradeInPlace, UpgradeReplace)
	choose(v, field+".antiAffinity", &m.AntiAffinity, AntiAffinitySoft, AntiAffinityHard, AntiAffinityNone)
	v.labels(field+".labels", m.Labels)
	v.taints(field, m.Taints)
	v.extensions(field+".extensions", m.Extensions)
	v.patches(field+".patches", m.Patches)
}

func (v validator) labels(parent string, set map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(set)) {
		field := child(parent, key)
		v.labelKey(field, key)
		v.labelValue(field, set[key])
		switch {
		case keys.SetByKubernetes(key):
			v.add(field, "Remove it.", "is set by the kubelet or the cloud controller manager")
		case key == v.c.Kubernetes.ProjectLabel:
			v.add(field, "Remove one of the two.", "is also kubernetes.projectLabel")
		}
	}
}

func (v validator) labelValue(field, value string) {
	if labels.ValidateLabelValue(value) != nil {
		v.add(field, "Use up to 63 letters and digits, with dots, hyphens and underscores between them.", "%q is not a valid value", truncate(value))
	}
}

var kubernetesDomain = regexp.MustCompile(`^(.*\.)?(kubernetes|k8s)\.io/`)

func (v validator) projectLabel() {
	const field = "kubernetes.projectLabel"
	key := v.c.Kubernetes.ProjectLabel
	if key == "" {
		return
	}
	v.labelKey(field, key)
	if kubernetesDomain.MatchString(key) && !strings.HasPrefix(key, "node.kubernetes.io/") {
		v.add(field, "Use a domain of your own, such as example.com/project-id.", "a worker may not give itself the label %q", truncate(key))
	}
}

func (v validator) taints(pool string, taints []string) {
	seen := map[string]bool{}
	for i, taint := range taints {
		field := item(pool+".taints", i)
		pair, effect, _ := strings.Cut(taint, ":")
		if effect == "" {
			v.add(field, "Write key=value:Effect or key:Effect, such as gpu=true:NoSchedule.", "%q has no effect", truncate(taint))
			continue
		}
		key, value, _ := strings.Cut(pair, "=")
		choose(v, field, &effect, "NoSchedule", "PreferNoSchedule", "NoExecute")
		v.labelKey(field, key)
		v.labelValue(field, value)
		if key == "node.cloudprovider.kubernetes.io/uninitialized" {
			v.add(field, "Remove it.", "is set by the kubelet and removed by the cloud controller manager")
		}
		// Talos keeps a control plane's taints by key alone.
		identity := key
		if pool != "controlPlane" {
			identity += ":" + effect
		}
		if seen[identity] {
			v.add(field, "Remove one of the two.", "%q is listed twice", truncate(identity))
		}
		seen[identity] = true
		if !v.isReported(field) {
			taints[i] = strings.TrimSuffix(pair, "=") + ":" + effect
		}
	}
}
