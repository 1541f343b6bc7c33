// Package graph owns the steps of a run and their order. A step starts as soon
// as the steps it names are done: there are no phases.
package graph

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strconv"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// The actions. All but Wait are changes.
const (
	Create api.Action = "create"
	Update api.Action = "update"
	Delete api.Action = "delete"
	Wait   api.Action = "wait"
)

// Effect says what a step finds missing or wrong, as a type that the step's package declares.
type Effect any

// Key is the name by which steps wait for each other. The package that owns a step declares
// its key once, as a variable, so that a misspelt dependency does not compile.
// The zero Key names no step.
type Key struct{ name, subject string }

// NewKey declares a key.
func NewKey(name string) Key { return Key{name: name} }

// For returns the key of this kind of step for one subject, such as a node. It is not part of k:
// a step that must be found by both has one as its ID and the other as its Also.
func (k Key) For(subject string) Key { return Key{k.name, subject} }

func (k Key) String() string {
	if k.subject == "" {
		return k.name
	}
	return k.name + " " + k.subject
}

// Step is one piece of work.
type Step struct {
	// ID is the name by which other steps wait for this one. Steps may share
	// an ID, and are then waited for together. Add gives one to a step that has none.
	ID Key
	// Also is a second ID, if the step is one of a set as well.
	Also   Key
	Action api.Action
	// Resource is set for every change, and Operation if that is more than the Action.
	Resource  api.Resource
	Operation api.Operation
	// Effect is set where some code decides by it.
	Effect Effect
	// Kind and Name are the subject, such as "network" and "demo". The Kind of a change is a noun, as scripts read it.
	// It defaults to the Resource, in words.
	Kind, Name string
	// Subject is the bare name, if that is not the Name. Count is set instead if the step is for a batch.
	Subject *string
	Count   int
	// Lead stands for Kind in the title, such as "ports of".
	Lead string
	// Detail says more in a plan.
	Detail string
	// Group names like steps that a progress view may fold into one line.
	Group string
	// After holds IDs. One that is not in the graph stands for work that is
	// not needed, and counts as done.
	After []Key
	// Needs is the quota that the step uses up, or frees if negative.
	Needs map[string]int
	// Disruptive steps interrupt a running cluster, so the user must agree.
	Disruptive bool
	// Losses take more than agreement: the user must allow them.
	Losses []api.Loss
	Run    func(context.Context, *progress.Task) error
}

// Title names the step's subject for people.
func (s *Step) Title() string {
	kind := s.kind()
	if s.Name == "" {
		return kind
	}
	return cmp.Or(s.Lead, kind) + " " + s.Name
}

// Graph is a set of steps. The zero value is empty and ready.
type Graph struct {
	steps []*Step
	byID  map[Key][]*Step
}

// Add adds a step.
func (g *Graph) Add(step Step) {
	if g.byID == nil {
		g.byID = map[Key][]*Step{}
	}
	step.ID = cmp.Or(step.ID, Key{"unnamed step", strconv.Itoa(len(g.steps))})
	step.Kind = step.kind()
	g.steps = append(g.steps, &step)
	for _, id := range step.ids() {
		g.byID[id] = append(g.byID[id], &step)
	}
}

func (s *Step) ids() []Key {
	if s.Also == (Key{}) {
		return []Key{s.ID}
	}
	return []Key{s.ID, s.Also}
}

// Delay makes the steps of one ID wait for further steps.
func (g *Graph) Delay(id Key, after ...Key) {
	for _, step := range g.byID[id] {
		step.After = slices.Concat(step.After, after)
	}
}

// Has reports whether a step has that ID.
func (g *Graph) Has(id Key) bool { return len(g.byID[id]) > 0 }

// Steps returns all steps, in the order they were added.
func (g *Graph) Steps() []*Step { return g.steps }

// Changes returns the steps that change something.
func (g *Graph) Changes() []*Step {
	return xslices.Filter(g.steps, func(s *Step) bool { return s.Action != Wait })
}

// Log writes a debug record for each step, with the steps that it waits for.
// It names a step by its action and title, as one subject can have several steps.
func (g *Graph) Log(ctx context.Context, log *slog.Logger) {
	name := func(step *Step) string { return string(step.Action) + " " + step.Title() }
	for _, step := range g.steps {
		after := []string{}
		for _, id := range step.After {
			for _, before := range g.byID[id] {
				after = append(after, name(before))
			}
		}
		slices.Sort(after)
		log.DebugContext(ctx, "planned step",
			"step", name(step), "detail", step.Detail, "disruptive", step.Disruptive, "after", slices.Compact(after))
	}
}
