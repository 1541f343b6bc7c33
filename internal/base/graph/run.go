package graph

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
)

// StepError is the failure of one step.
type StepError struct {
	Step *Step
	Err  error
}

func (e *StepError) Error() string { return fmt.Sprintf("%s: %v", e.Step.Title(), e.Err) }

func (e *StepError) Unwrap() error { return e.Err }

// barrier opens when all steps of one ID are over.
type barrier struct {
	left atomic.Int32
	open chan struct{}
	// spoiled is set if one of those steps failed or could not start.
	spoiled atomic.Bool
	// opener is the last of those steps, and turn tells which of two barriers opened later.
	opener *Step
	turn   int32
}

func (b *barrier) isOpen() bool {
	select {
	case <-b.open:
		return true
	default:
		return false
	}
}

// Run runs every step. The first failure cancels the others, and Run returns
// it once they have all stopped.
//
// Steps spend their time waiting, so their number is not limited here; the
// cloud's transport limits the requests in flight.
func (g *Graph) Run(ctx context.Context, report progress.Reporter) error {
	if err := g.checkAcyclic(); err != nil {
		return err
	}
	running, cancel := context.WithCancel(ctx)
	defer cancel()
	failures, held := g.run(running, report, func(*progress.Task, error) {
		// The deadline reaches the steps one by one, and a cancel would hide it from the last.
		if ctx.Err() == nil {
			cancel()
		}
	})
	// A step that only says that the time ran out tells less than one that says what it waited for.
	for _, failure := range failures {
		if !errors.Is(failure, ctx.Err()) {
			return failure
		}
	}
	if len(failures) > 0 {
		return failures[0]
	}
	if len(held) > 0 {
		return ctx.Err()
	}
	return nil
}

// Incomplete is the error of RunAll.
type Incomplete struct {
	Failures []*StepError
	// Held are the steps that waited for a failed one, or for which the time ran out.
	Held []*Step
	// Stopped is the error of the context, if that has ended.
	Stopped error
}

func (e *Incomplete) Error() string { return errors.Join(e.Unwrap()...).Error() }

func (e *Incomplete) Unwrap() []error {
	var errs []error
	for _, failure := range e.Failures {
		errs = append(errs, failure)
	}
	if e.Stopped != nil {
		errs = append(errs, e.Stopped)
	}
	return errs
}

// RunAll runs every step that it can: a failure holds up only the steps that wait for it.
func (g *Graph) RunAll(ctx context.Context, report progress.Reporter) error {
	if err := g.checkAcyclic(); err != nil {
		return err
	}
	failures, held := g.run(ctx, report, func(task *progress.Task, err error) {
		// The rest may take long, so the cause is shown at once.
		if ctx.Err() == nil {
			cause, _, _ := strings.Cut(err.Error(), "\n")
			task.Result("%s", cause)
		}
	})
	if len(failures)+len(held) == 0 {
		return nil
	}
	result := &Incomplete{Held: held, Stopped: ctx.Err()}
	for _, failure := range failures {
		if errors.Is(failure, result.Stopped) {
			result.Held = append(result.Held, failure.Step)
		} else {
			result.Failures = append(result.Failures, failure)
		}
	}
	return result
}

// run returns the failures in the order in which they came, and the steps that never started.
func (g *Graph) run(ctx context.Context, report progress.Reporter, failed func(*progress.Task, error)) (failures []*StepError, held []*Step) {
	barriers := make(map[Key]*barrier, len(g.byID))
	for id, steps := range g.byID {
		barriers[id] = &barrier{open: make(chan struct{})}
		barriers[id].left.Store(int32(len(steps)))
	}
	var (
		turns atomic.Int32
		group sync.WaitGroup
		mu    sync.Mutex
	)
	started := make([]bool, len(g.steps))
	for i, step := range g.steps {
		task := report.Task(step.Group, step.Title())
		// next finds a step that is still awaited. The slow ones are named last, and shown first.
		next := func() *barrier {
			for _, id := range slices.Backward(step.After) {
				if before := barriers[id]; before != nil && !before.isOpen() {
					task.Queue("waiting for " + g.describe(id))
					return before
				}
			}
			return nil
		}
		work := func() error {
			err := step.Run(ctx, task)
			if err != nil {
				mu.Lock()
				defer mu.Unlock()
				failures = append(failures, &StepError{Step: step, Err: err})
				failed(task, err)
			}
			return err
		}
		first := next()
		group.Go(func() {
			for before := first; before != nil; before = next() {
				select {
				case <-before.open:
				case <-ctx.Done():
				}
				if ctx.Err() != nil {
					return
				}
			}
			done := false
			started[i] = ctx.Err() == nil && !slices.ContainsFunc(step.After, func(id Key) bool { return barriers[id] != nil && barriers[id].spoiled.Load() })
			if started[i] {
				task.After = lastAwaited(step, barriers)
				done = task.Run(work) == nil
			}
			for _, id := range step.ids() {
				own := barriers[id]
				if !done {
					own.spoiled.Store(true)
				}
				if own.left.Add(-1) == 0 {
					own.opener, own.turn = step, turns.Add(1)
					close(own.open)
				}
			}
		})
	}
	group.Wait()
	for i, step := range g.steps {
		if !started[i] {
			held = append(held, step)
		}
	}
	return failures, held
}

// lastAwaited names the step whose end let this one start, or is "".
func lastAwaited(step *Step, barriers map[Key]*barrier) (title string) {
	var latest int32
	for _, id := range step.After {
		if before := barriers[id]; before != nil && before.turn > latest {
			title, latest = before.opener.Title(), before.turn
		}
	}
	return title
}

func (g *Graph) describe(id Key) string {
	steps := g.byID[id]
	if len(steps) > 1 && steps[0].Group != "" {
		return steps[0].Group
	}
	return steps[0].Title()
}
