package review

import (
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// resourcesOf holds the resources whose changes follow from each part. What a node runs or holds can call for a successor.
var resourcesOf = map[api.Part][]api.Resource{
	api.PartState: {api.ResourceState},
	api.PartLoadBalancer: {
		api.ResourceLoadBalancer, api.ResourceLoadBalancerAddress, api.ResourceFloatingIPAssociation, api.ResourceAllowList,
	},
	api.PartMachineConfigs: {
		api.ResourceNode, api.ResourceServer, api.ResourcePort, api.ResourceRecord, api.ResourceManifests, api.ResourceAcceptedCAs,
	},
	api.PartTalos: {
		api.ResourceNode, api.ResourceServer, api.ResourcePort, api.ResourceRecord, api.ResourceImage, api.ResourceEtcdMember,
	},
	api.PartKubernetes: {
		api.ResourceNode, api.ResourceServer, api.ResourcePort, api.ResourceRecord, api.ResourceManifests,
		api.ResourceKubernetesComponent, api.ResourcePoolLabels,
	},
	api.PartReleases:   {api.ResourceCCM, api.ResourceCSI, api.ResourceCNI, api.ResourceCNIDatabase, api.ResourceAddon},
	api.PartController: {api.ResourceController, api.ResourceScaling},
}

// comparison is how a plan differs from a saved one.
type comparison struct {
	saved *api.Plan
	// moved describes the differences in what the saved plan compared, and unchecked those in the rest.
	moved, unchecked []string
	// unlisted has the changes and the losses of unchecked.
	unlisted *api.Plan
}

// compare ignores the order of the changes, which follows etcd's leader and the nodes' health.
func compare(saved, plan *api.Plan) comparison {
	unlisted := *plan
	unlisted.Changes, unlisted.Losses = nil, nil
	c := comparison{saved: saved, unlisted: &unlisted}
	c.changes(plan)
	c.diffs(plan)
	for _, loss := range plan.Losses {
		if !slices.Contains(xslices.Map(saved.Losses, api.Loss.String), loss.String()) {
			c.note(len(saved.Unchecked) > 0, "new: "+loss.String())
			unlisted.Losses = append(unlisted.Losses, loss)
		}
	}
	return c
}

func (c *comparison) note(unchecked bool, text string) {
	if unchecked {
		c.unchecked = append(c.unchecked, text)
	} else {
		c.moved = append(c.moved, text)
	}
}

// inexact reports whether the saved plan could only infer the changes to a resource, and may lack some.
func (c *comparison) inexact(resource api.Resource) bool {
	return slices.ContainsFunc(c.saved.Unchecked, func(u api.Unchecked) bool { return slices.Contains(resourcesOf[u.Part], resource) })
}

func (c *comparison) changes(plan *api.Plan) {
	left := slices.Clone(c.saved.Changes)
	for _, change := range plan.Changes {
		inexact := c.inexact(change.Resource)
		at := slices.Index(left, change)
		if at < 0 && inexact {
			at = slices.IndexFunc(left, func(listed api.Change) bool { return covers(listed, change) })
		}
		// Nothing in the file tells a reviewer that a change by talosctl is taken back.
		undoes := change.Resource == api.ResourceNode && nodeOf(plan, change.Subject).Undoes && !nodeOf(c.saved, change.Subject).Undoes
		if at >= 0 {
			left = slices.Delete(left, at, at+1)
		}
		// A record changes nothing that runs.
		if at < 0 && (!inexact || change.Resource != api.ResourceRecord) || undoes {
			c.note(inexact, "new: "+describe(change))
			c.unlisted.Changes = append(c.unlisted.Changes, change)
		}
	}
	for _, change := range left {
		// The clusters of a project share their images, so one that was planned beside this one may have uploaded it.
		if !c.inexact(change.Resource) && change.Resource != api.ResourceImage {
			c.note(false, "no longer: "+describe(change))
		}
	}
}

// covers reports whether a change goes no further than one that a plan has inferred.
func covers(listed, change api.Change) bool {
	return listed.Resource == change.Resource && listed.Subject == change.Subject && listed.Count == change.Count &&
		(listed.Operation == change.Operation || listed.Operation == api.OperationReboot && change.Operation == api.OperationUpdate) &&
		(listed.Disruptive || !change.Disruptive)
}

func nodeOf(plan *api.Plan, name string) api.NodeChange {
	if node := pick.First(plan.Nodes, func(node api.NodeChange) bool { return node.Node == name }); node != nil {
		return *node
	}
	return api.NodeChange{}
}

// diffs compares the contents of changes whose summaries are the same. If any others differ, that has been said.
func (c *comparison) diffs(plan *api.Plan) {
	if len(c.moved) > 0 {
		return
	}
	for _, node := range plan.Nodes {
		if line := firstDifference(nodeOf(c.saved, node.Node).Diff, node.Diff); line != "" && !c.inexact(api.ResourceNode) {
			c.note(false, "the config of "+node.Node+" would change otherwise: "+line)
		}
	}
	for _, release := range plan.Releases {
		listed := pick.First(c.saved.Releases, func(r api.ReleaseChange) bool { return r.Name == release.Name && r.Namespace == release.Namespace })
		var diff []string
		if listed != nil {
			diff = listed.Diff
		}
		line := firstDifference(xslices.Map(diff, withoutNewValue), xslices.Map(release.Diff, withoutNewValue))
		if line != "" && !c.inexact(api.ResourceAddon) && (listed != nil || !c.inexact(api.ResourceController)) {
			c.note(false, "the release "+release.Name+" would change otherwise: "+line)
		}
	}
}

// withoutNewValue leaves out what a chart may generate anew for each plan, such as a certificate. The inputs' digests cover it.
func withoutNewValue(line string) string {
	if strings.HasPrefix(line, "  + ") {
		line, _, _ = strings.Cut(line, ": ")
	}
	return line
}

// firstDifference describes a line that only one of two diffs has, or returns "".
func firstDifference(saved, now []string) string {
	for i, line := range now {
		if i >= len(saved) || saved[i] != line {
			if i < len(saved) && slices.Contains(saved[i:], line) {
				return "no longer `" + strings.TrimSpace(saved[i]) + "`"
			}
			return "now `" + strings.TrimSpace(line) + "`"
		}
	}
	if len(saved) > len(now) {
		return "no longer `" + strings.TrimSpace(saved[len(now)]) + "`"
	}
	return ""
}

func describe(change api.Change) string {
	text := strings.TrimSpace(change.Action + " " + change.Kind + " " + change.Name)
	if change.Detail != "" {
		text += " (" + change.Detail + ")"
	}
	return text
}
