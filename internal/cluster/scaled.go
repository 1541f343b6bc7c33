package cluster

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// leaveTime is how long a scaled node may take to be drained and deleted.
const leaveTime = 30 * time.Minute

// Scaled is what is known of a node that the controller has made for pending pods.
type Scaled struct {
	// Claim names its NodeClaim, and NodePool that of the claim. Either may be "".
	Claim, NodePool string
	// Phase is "" if Kubernetes could not be read.
	Phase api.Phase
	// Stuck says that it has been starting or leaving for too long.
	Stuck bool
	// Outdated says that it differs from its pool, so that the controller replaces it.
	Outdated bool
}

// InFlux reports whether a node is a scaled one of which nothing is to be expected, as it is on its way in or out.
func (n *Node) InFlux() bool {
	return n.Scaled != nil && n.Scaled.Phase != api.PhaseRunning && !n.Scaled.Stuck
}

// Scaled returns the nodes that the controller has made for pending pods.
func (s *State) Scaled() []*Node {
	return slices.DeleteFunc(s.All(), func(node *Node) bool { return node.Scaled == nil })
}

// Unscaled returns all other nodes, whatever their servers do and whoever built them.
func (s *State) Unscaled() []*Node {
	return slices.DeleteFunc(s.All(), func(node *Node) bool { return node.Scaled != nil })
}

// markScaled completes the scaled nodes with what their Nodes and NodeClaims show.
// A Node may have registered since the cloud was read, so it needs no server to count.
func (s *State) markScaled() {
	byName, byNode := map[string]*kube.NodeClaim{}, map[string]*kube.NodeClaim{}
	controller := s.Controller.Value
	if controller != nil {
		for i, claim := range controller.Claims {
			byName[claim.Name] = &controller.Claims[i]
			byNode[claim.Status.NodeName] = &controller.Claims[i]
		}
	}
	for _, node := range s.All() {
		// A fixed node stays one, whatever labels it is given.
		byItsNode := node.Pool == "" && node.Kube.Value != nil && kube.Scaled(node.Kube.Value)
		if s.KubeErr != nil || node.Scaled == nil && !byItsNode {
			continue
		}
		claim := cmp.Or(byName[node.Server.Value.Claim()], byNode[node.Name])
		node.Scaled = scaledOf(node, claim, controller != nil, s.Time)
	}
}

// scaledOf tells where a node stands. The claim is nil if it has none, or if the claims were not read.
func scaledOf(node *Node, claim *kube.NodeClaim, claimsRead bool, now time.Time) *Scaled {
	scaled := &Scaled{Claim: node.Server.Value.Claim()}
	object, server := node.Kube.Value, node.Server.Value
	leaving := server != nil && server.Deleting()
	var initialized bool
	var made, deleted time.Time
	if object != nil {
		scaled.NodePool = object.Labels[kube.NodePoolLabel]
		initialized = object.Labels[kube.InitializedLabel] == "true"
		leaving = leaving || kube.Leaving(object)
		made = object.CreationTimestamp.Time
		if object.DeletionTimestamp != nil {
			deleted = object.DeletionTimestamp.Time
		}
	}
	if claim != nil {
		scaled.Claim, scaled.NodePool = claim.Name, claim.Labels[kube.NodePoolLabel]
		scaled.Outdated = claim.Status.Conditions.True("Drifted")
		made = claim.CreationTimestamp.Time
		if claim.DeletionTimestamp != nil {
			deleted = claim.DeletionTimestamp.Time
		}
	}
	// The server has been deleted since the cloud was read, or the controller is about to tidy it away.
	gone := claimsRead && claim == nil && object == nil
	switch {
	case leaving || gone || !deleted.IsZero():
		scaled.Phase = api.PhaseLeaving
		scaled.Stuck = !deleted.IsZero() && now.Sub(deleted) > leaveTime
	case initialized:
		scaled.Phase = api.PhaseRunning
	default:
		scaled.Phase = api.PhaseStarting
		scaled.Stuck = !made.IsZero() && now.Sub(made) > kube.StartTime
	}
	return scaled
}

// ScalingPools returns the sizes of the file's pools with autoscale, and then of any other NodePools that have nodes.
func (s *State) ScalingPools() []api.Pool {
	sizes := map[string]api.Pool{}
	for _, node := range s.Scaled() {
		name := cmp.Or(node.Scaled.NodePool, node.Pool)
		pool := sizes[name]
		pool.Scaled++
		switch {
		case node.Scaled.Phase == api.PhaseStarting:
			pool.Starting++
		case node.Scaled.Phase == api.PhaseLeaving:
			pool.Leaving++
		case node.Scaled.Outdated:
			pool.Outdated++
		}
		sizes[name] = pool
	}
	// This is a Node that has only just registered, and whose pool is not known yet.
	delete(sizes, "")

	var pools []api.Pool
	if s.Spec != nil {
		for _, written := range s.Spec.Workers {
			if written.Autoscale == nil {
				continue
			}
			pool := sizes[written.Name]
			pool.Name, pool.Max = written.Name, written.Autoscale.Max
			pool.Fixed = len(slices.DeleteFunc(s.Launched(), func(node *Node) bool { return node.Pool != written.Name }))
			pools = append(pools, pool)
			delete(sizes, written.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(sizes)) {
		pool := sizes[name]
		pool.Name = name
		pools = append(pools, pool)
	}
	return pools
}
