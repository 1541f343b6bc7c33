// Command bench measures the programs in bin/ against their peers and targets,
// and prints the table of docs/performance.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/openstack-talos/openstack-talos/hack/lab/programs"
)

// bench is one run.
type bench struct {
	rounds int
	// speedUp divides the delays of the model.
	speedUp int
	// shrink divides the numbers of scaled nodes.
	shrink   int
	imageGiB int64
	// root is the checkout, and scratch a folder that goes when the run ends.
	root, scratch string
	report
}

type benchmark struct {
	name    string
	measure func(*bench, context.Context) error
}

func benchmarks() []benchmark {
	return []benchmark{
		{"openstack", (*bench).openStack}, {"model", (*bench).model}, {"scale", (*bench).scale},
		{"crowd", (*bench).crowd}, {"image", (*bench).image}, {"startup", (*bench).startUp},
		{"autoscale", (*bench).autoscale}, {"fleet", (*bench).fleet},
	}
}

func main() {
	log.SetFlags(log.Ltime)
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	var names []string
	for _, each := range benchmarks() {
		names = append(names, each.name)
	}
	b := &bench{}
	rows := flag.String("rows", strings.Join(names, ","), "the benchmarks to run, separated by commas")
	flag.IntVar(&b.rounds, "rounds", 3, "how many runs each median is taken from")
	flag.IntVar(&b.speedUp, "speed-up", 1, "run the model's cloud this many times as fast")
	flag.IntVar(&b.shrink, "shrink", 1, "give the controller this many times fewer nodes")
	flag.Int64Var(&b.imageGiB, "image-gib", 4, "the size of the image that is uploaded")
	flag.Parse()
	chosen := strings.Split(*rows, ",")
	for _, name := range slices.Concat(chosen, flag.Args()) {
		if !slices.Contains(names, name) || flag.NArg() > 0 {
			return fmt.Errorf("choose benchmarks with -rows, from: %s", strings.Join(names, ", "))
		}
	}
	if b.rounds < 1 || b.speedUp < 1 || b.shrink < 1 || b.imageGiB < 1 {
		return errors.New("-rounds, -speed-up, -shrink and -image-gib must be 1 or more")
	}
	if b.root, err = programs.Root(); err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(b.root, "bin", kubectlPlugin)); err != nil {
		return fmt.Errorf("%w; run `make build`", err)
	}
	if b.scratch, err = os.MkdirTemp("", "bench"); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(b.scratch) }()
	// Further signals are swallowed too, so that the real cloud is always cleared.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()

	b.begin()
	var failures []error
	for _, each := range benchmarks() {
		if !slices.Contains(chosen, each.name) || ctx.Err() != nil {
			continue
		}
		log.Printf("== %s", each.name)
		if err := each.measure(b, ctx); err != nil {
			log.Printf("%s failed: %v", each.name, err)
			b.note("The benchmark `%s` failed, and is missing.", each.name)
			failures = append(failures, fmt.Errorf("%s: %w", each.name, err))
		}
	}
	b.print(os.Stdout, b.rounds)
	return errors.Join(append(failures, ctx.Err())...)
}

// alternate runs each contender once a round, and lets another one start each round.
func alternate(rounds int, contenders ...func() error) error {
	for round := range rounds {
		for turn := range contenders {
			if err := contenders[(round+turn)%len(contenders)](); err != nil {
				return err
			}
		}
	}
	return nil
}
