package infra

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	servertags "github.com/gophercloud/gophercloud/v2/openstack/compute/v2/tags"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog/firewall"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// StepAdopted is the last step of an adoption. Until it is done, no other run changes the cluster.
var StepAdopted = graph.NewKey("adopted")

var (
	stepRecord      = graph.NewKey("adoption record")
	stepEgress      = graph.NewKey("egress")
	stepAdoptServer = graph.NewKey("adopt servers")
)

// longestTag is what Neutron takes.
const longestTag = 255

// Adoption is what is recorded of a cluster besides what its Survey found.
type Adoption struct {
	Spec     *spec.Cluster
	Versions Versions
	// EndpointURL is the one in the machine configs.
	EndpointURL string
	// CCMName is the cluster name of a CCM that runs, or "".
	CCMName string
	// Nodes are by name.
	Nodes map[string]AdoptedNode
}

// AdoptedNode is what a server would record if we had built it.
type AdoptedNode struct {
	Pool, Talos string
	Settings    map[string]string
}

// PlanAdoption adds to g the steps that make the surveyed servers the cluster's. They can be stopped at any instant, and planned again.
// It makes no call.
func PlanAdoption(g *graph.Graph, observed *Observed, survey *Survey, adoption Adoption) error {
	l := &Layout{
		changes: newChanges(observed, g), addresses: survey.Addresses,
		desired: &Desired{Spec: adoption.Spec, Endpoint: survey.Endpoint, Versions: adoption.Versions},
	}
	record := slices.Concat(survey.record, recordOf(tagURL, adoption.EndpointURL), recordOf(tagCCM, adoption.CCMName))
	// Etcd has run, and the record says so from its first write on.
	record = append(record, tagChosen+"adopted")
	l.checkAdoption(survey, record)
	l.planSecurityGroups()
	l.add(graph.Step{
		ID: stepRecord, Action: graph.Update, Resource: api.ResourceRecord, Subject: new("adoption"), Lead: "record of", Name: l.Owner.Name, Detail: "the endpoint, the network and the groups",
		After: []graph.Key{stepStateGroup},
	}, func(ctx context.Context) error { return l.retagStateGroup(ctx, record, tagAdopted, tagChosen) })
	l.planRules()
	l.planEgress(survey.closedEgress)
	for _, node := range survey.Nodes {
		l.planAdoptServer(node, adoption)
	}
	l.add(graph.Step{ID: StepAdopted, Action: graph.Wait, Kind: "end of the adoption", After: []graph.Key{stepAdoptServer}}, func(ctx context.Context) error {
		if err := l.removeSpareGroups(ctx); err != nil {
			return err
		}
		return l.RecordDone(ctx)
	})
	return errors.Join(l.refusals...)
}

// recordOf makes a tag of each value that is not empty.
func recordOf(prefix string, values ...string) (tags []string) {
	for _, value := range values {
		if value != "" && !slices.Contains(tags, prefix+value) {
			tags = append(tags, prefix+value)
		}
	}
	return tags
}

func (l *Layout) checkAdoption(survey *Survey, record []string) {
	for _, other := range survey.Owners {
		if other != l.Owner {
			l.refuse(problem.New("some of the servers belong to the cluster %s (%s) already", other.Name, other.ClusterID).
				Next("Use that cluster's file. If it was adopted, `adopt --undo` with that file lets go of them."))
		}
	}
	switch recorded, begun := l.observed.Endpoint(); {
	case begun && !recorded.Adopted:
		l.refuse(problem.New("the cluster %s was built by this plugin", l.Owner.Name).Next("It needs no adoption. Use `up`."))
	case slices.Contains(l.observed.tags(), tagHandover):
		l.refuse(problem.New("an `adopt --undo` of the cluster %s is not finished", l.Owner.Name).Next("Run it again, and then `adopt`."))
	case begun && recorded != survey.Endpoint:
		l.refuse(problem.New("the endpoint, or the way to the Talos API, has changed since the adoption began").Next("Run `adopt --undo`, and then `adopt`."))
	}
	for _, tag := range record {
		if len(tag) > longestTag {
			l.refuse(problem.New("%.60s… is longer than the %d characters that Neutron can record", tag, longestTag).Next("Give the cluster a shorter one first."))
		}
	}
}

// planEgress keeps our groups from letting out what the user's hold back: Neutron gives each new group rules that allow all.
func (l *Layout) planEgress(closed []string) {
	if len(closed) == 0 {
		return
	}
	l.add(graph.Step{
		ID: stepEgress, Action: graph.Update, Resource: api.ResourceSecurityGroupRules, Lead: "outgoing rules of", Name: l.Owner.Name, Detail: "no wider than yours",
		After: []graph.Key{stepEndpoint, stepStateGroup, stepControlPlaneGroup},
	}, func(ctx context.Context) error {
		for _, id := range []string{l.nodeGroupID, l.controlPlaneGroupID} {
			group, err := groups.Get(ctx, l.Network, id).Extract()
			if err != nil {
				return err
			}
			// A group with no way out at all would count as damaged.
			if id == l.nodeGroupID {
				if err := l.admit(ctx, group, firewall.Rule{Egress: true, Peer: roleNode}); err != nil {
					return err
				}
			}
			for _, rule := range group.Rules {
				if rule.Direction != string(rules.DirEgress) || rule.RemoteGroupID != "" || !slices.Contains(closed, rule.EtherType) {
					continue
				}
				if err := gone(rules.Delete(ctx, l.Network, rule.ID).Err); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// admit gives a group a rule that it may lack.
func (l *Layout) admit(ctx context.Context, group *groups.SecGroup, rule firewall.Rule) error {
	has := func(group *groups.SecGroup) bool { return len(l.claimRules(group, []firewall.Rule{rule})) == 0 }
	if has(group) {
		return nil
	}
	_, err := create(ctx, l, func(ctx context.Context) (*groups.SecGroup, error) {
		return group, rules.Create(ctx, l.Network, l.writeRule(rule, group.ID)).Err
	}, func(ctx context.Context) (*groups.SecGroup, error) {
		now, err := groups.Get(ctx, l.Network, group.ID).Extract()
		if err != nil || !has(now) {
			return nil, err
		}
		return now, nil
	})
	return err
}

// planAdoptServer writes the metadata first, in one call, as a release finds all else by it.
func (l *Layout) planAdoptServer(node FoundNode, adoption Adoption) {
	known, ok := adoption.Nodes[node.Name]
	pools := xslices.Filter(adoption.Spec.Pools(), func(pool spec.NodePool) bool { return pool.Name == known.Pool })
	if !ok || len(pools) == 0 {
		l.refuse(problem.New("the node %s is in none of the file's pools", node.Name).Next("Move the file away, and run `adopt` again."))
		return
	}
	described := blueprint{
		Template: Template{
			Pool: known.Pool, ImageID: node.ImageID, Talos: known.Talos, Kubernetes: adoption.Versions.Kubernetes, Contract: adoption.Versions.Contract,
			PrivateEndpoint: l.addresses.Private.String(), PublicEndpoint: l.addresses.Public.String(), Settings: known.Settings,
		},
		name: node.Name, volumeGiB: node.doomedGiB, portIDs: []string{node.port.ID},
		notes: map[string]string{
			metaOwner: "", metaAdopted: l.Owner.String(), metaFloatingIP: node.FloatingIP, metaOtherPorts: strings.Join(node.otherPortIDs, ","),
		},
	}
	if len(pools[0].Zones) > 0 {
		described.zone = node.Zone
	}
	if node.holdsEndpoint {
		described.notes[metaHoldsEndpoint] = strconv.FormatBool(true)
	}
	l.add(graph.Step{
		ID: stepAdoptServer, Action: graph.Update, Resource: api.ResourceServer, Name: node.ServerName, Detail: "adopted into the pool " + known.Pool,
		Group: "servers", After: []graph.Key{stepRecord, stepEndpoint, stepEgress, stepControlPlaneGroup},
	}, func(ctx context.Context) error {
		if err := l.changeMetadata(ctx, node.ServerID, l.serverMetadata(described)); err != nil {
			return err
		}
		if l.tagsServers() {
			if err := servertags.Add(ctx, l.Compute, node.ServerID, l.Owner.Tag()).ExtractErr(); err != nil {
				return err
			}
		}
		joined := []string{l.nodeGroupID}
		if node.ControlPlane {
			joined = append(joined, l.controlPlaneGroupID)
		}
		return l.regroup(ctx, node.port.ID, joined, nil)
	})
}

// changeMetadata puts values in the place of all our keys, in one call that can be repeated. Other keys stay.
func (p Project) changeMetadata(ctx context.Context, serverID string, values map[string]string) error {
	held, err := servers.Metadata(ctx, p.Compute, serverID).Extract()
	if err != nil {
		return err
	}
	wanted := servers.MetadataOpts{}
	for key, value := range held {
		if !strings.HasPrefix(key, metaPrefix) {
			wanted[key] = value
		}
	}
	for key, value := range values {
		wanted[key] = value
	}
	return servers.ResetMetadata(ctx, p.Compute, serverID, wanted).Err
}

// regroup puts a port into some groups and takes it out of others. One without any has port security off, and stays so.
func (p Project) regroup(ctx context.Context, portID string, join, leave []string) error {
	port, err := ports.Get(ctx, p.Network, portID).Extract()
	if err != nil || len(port.SecurityGroups) == 0 {
		return err
	}
	wanted := slices.DeleteFunc(slices.Clone(port.SecurityGroups), func(id string) bool { return slices.Contains(join, id) || slices.Contains(leave, id) })
	if wanted = append(wanted, join...); sameSet(wanted, port.SecurityGroups) {
		return nil
	}
	return ports.Update(ctx, p.Network, portID, ports.UpdateOpts{SecurityGroups: &wanted}).Err
}

// removeSpareGroups deletes the copies that a repeated create may have left.
func (l *Layout) removeSpareGroups(ctx context.Context) error {
	now := &Observed{Project: l.Project}
	if err := now.observeSecurityGroups(ctx); err != nil {
		return err
	}
	for _, group := range now.SecurityGroups {
		if !l.claimed(group.ID) {
			if err := gone(groups.Delete(ctx, l.Network, group.ID).Err); err != nil {
				return err
			}
		}
	}
	return nil
}
