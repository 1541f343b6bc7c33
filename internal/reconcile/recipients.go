package reconcile

import (
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// recipients shows a change of who can read the secrets, and has it approved.
// The change itself is made when the identity is saved, before the first step.
type recipients struct{}

func (recipients) Steps(p *pass) error {
	added, removed, changed := p.Store.RecipientEdits()
	if changed {
		p.graph.Add(recipientsStep(describeRecipients(added, removed, len(p.file.State.AgeRecipients) > 0)))
	}
	return nil
}

func recipientsStep(detail string) graph.Step {
	return graph.Step{Action: graph.Update, Resource: api.ResourceState, Kind: "state.ageRecipients", Detail: detail, Disruptive: true, Run: noWork}
}

func describeRecipients(added, removed []string, encrypted bool) string {
	if !encrypted {
		return "the secrets, and new snapshots of etcd, are no longer encrypted"
	}
	var parts []string
	if len(added) > 0 {
		parts = append(parts, strings.Join(added, ", ")+" can read the secrets")
	}
	if len(removed) > 0 {
		parts = append(parts, strings.Join(removed, ", ")+" no longer can")
	}
	return strings.Join(parts, "; ")
}
