package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

const (
	fewWorkers, manyWorkers = 50, 500
	// novaPage is how many servers Nova lists at once.
	novaPage = 1000
)

// life is the runs of provision, plan and down.
type life [3]samples

func (b *bench) scale(ctx context.Context) error {
	var few, many life
	live := func(workers int, runs *life) func() error {
		return func() error {
			// Without delays, nothing would be polled and requests would hardly overlap.
			s, err := b.simulate(ctx, lab.Options{CloudOnly: true, Delays: simulator.Delays{Call: 10 * time.Millisecond, Server: time.Second}}, workers)
			if err != nil {
				return err
			}
			defer s.Close()
			for i, command := range []func(context.Context, *samples) error{s.provision, s.plan, s.down} {
				if err := command(ctx, &runs[i]); err != nil {
					return err
				}
			}
			return nil
		}
	}
	if err := alternate(b.rounds, live(fewWorkers, &few), live(manyWorkers, &many)); err != nil {
		return err
	}

	const growth = float64(manyWorkers+3) / (fewWorkers + 3)
	b.about("Simulator, %d workers / %d", manyWorkers, fewWorkers)
	for i, command := range []string{"`provision --wait=cloud`", "`plan`", "`down`"} {
		b.ratio(command+": CPU time", median(many[i], cpu), median(few[i], cpu), growth)
		large, small := median(many[i], peakMB), median(few[i], peakMB)
		b.row(command+": peak memory", fmt.Sprintf("%d MB / %d MB", large, small), fmt.Sprintf("under 300 MB, and at most %.2f times", growth),
			large < 300 && float64(large) <= growth*float64(small))
	}
	large, small := slices.Concat(many[:]...), slices.Concat(few[:]...)
	perPoll := func(u usage) float64 { return float64(u.pollReads) / float64(u.polls) }
	const pages = (manyWorkers+3)/novaPage + 1
	b.row("reads for each poll", fmt.Sprintf("%.2f / %.2f", most(large, perPoll), most(small, perPoll)),
		fmt.Sprint("the pages of the list: ", pages), most(large, perPoll) <= pages)
	b.atMost("requests in flight", most(slices.Concat(large, small), func(u usage) int { return u.inFlight }), openstack.MaxInFlight, "")
	return nil
}
