package reconcile

import (
	"cmp"
	"context"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

var stepStateLocation = graph.NewKey("state location")

// stateLocation moves the state to where the file wants it, and keeps the cloud's record of that place.
// It can be planned without a Store.
type stateLocation struct{}

func (stateLocation) Steps(p *pass) error {
	wanted, recorded := p.file.State.URL, p.Observed.StateURLs(p.Observed.Owner.ClusterID)
	var from string
	switch {
	case p.Store != nil:
		from = p.Store.URL
	case len(recorded) > 0:
		from = recorded[0]
	case p.Observed.Empty():
		from = wanted
	}
	// places are all that may have the state, with the one that counts first.
	places := []string{from}
	for _, url := range append(slices.Clone(recorded), wanted) {
		if !slices.Contains(places, url) {
			places = append(places, url)
		}
	}
	if len(places) == 1 && (wanted == "" || len(recorded) > 0) {
		return nil
	}
	name := func(url string) string { return cmp.Or(url, "the state folder") }
	step := graph.Step{
		ID: stepStateLocation, Action: graph.Update, Resource: api.ResourceState, Kind: "state.url",
		Detail: "keeps the state in " + name(wanted), After: infra.AfterStateGroup(),
	}
	if from == wanted && len(recorded) > 0 {
		from = recorded[0] // The state was rebuilt from given secrets, or a move was stopped just before its end.
	}
	if from != wanted {
		// Other people can read it there, and other checkouts no longer find it.
		step.Detail, step.Disruptive = "moves the state from "+name(from)+" to "+name(wanted), true
	} else if p.Observed.Empty() {
		step.Action = graph.Create
	}
	step.Run = func(ctx context.Context, task *progress.Task) error {
		if len(places) > 1 {
			if err := moveState(ctx, p, task, places); err != nil {
				return err
			}
		}
		return p.layout.RecordStateURLs(ctx, wanted)
	}
	p.graph.Add(step)
	return nil
}

// moveState records both ends first, so that any machine finds the state after a kill, whatever the file then says.
func moveState(ctx context.Context, p *pass, task *progress.Task, places []string) error {
	if err := p.layout.RecordStateURLs(ctx, places...); err != nil {
		return err
	}
	from := p.Store.URL
	former, err := p.Store.Move(ctx, places, func(url string, err error) {
		p.Target.Report.Warn("%s may be left, and no longer counts: %s", p.Store.Place().At(url), problem.Cause(err))
	})
	switch {
	case err != nil || from == p.Store.URL:
	case from == "":
		task.Notice("The state is now in %s. If Git has state.json and secrets.yaml.age, commit their removal.", p.Store.URL)
	case p.Store.URL == "":
		task.Notice("The state is now in %s: back it up, and share it with your team. An encrypted copy stays in %s.", p.Store.Dir, cmp.Or(former, from))
	}
	return err
}
