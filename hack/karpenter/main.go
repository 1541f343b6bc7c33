// Command karpenter runs Karpenter's own regression suite, unchanged, against the controller in bin/, and prints how each spec ended.
//
// The specs mostly wait, so several shards take them in turn, each with a lab in a network namespace of its own.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/openstack-talos/openstack-talos/hack/lab/process"
	"github.com/openstack-talos/openstack-talos/hack/lab/programs"
)

// stagger keeps one shard's Kubernetes from starting while another's does.
const stagger = 10 * time.Second

// suite is one run.
type suite struct {
	// root is the checkout, and dir holds the logs and results, which outlast the run.
	root, dir        string
	limit, slowLimit time.Duration
}

func main() {
	log.SetFlags(log.Ltime)
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	s := &suite{}
	if s.root, err = programs.Root(); err != nil {
		return err
	}
	flag.StringVar(&s.dir, "dir", filepath.Join(s.root, "bin", "karpenter-results"), "the folder for logs and results")
	flag.DurationVar(&s.limit, "limit", 6*time.Minute, "the time that a spec may take")
	flag.DurationVar(&s.slowLimit, "slow-limit", 20*time.Minute, "the same for specs that wait out Karpenter's timeouts, or make a hundred nodes")
	shards := flag.Int("shards", 4, "how many labs run side by side")
	focus := flag.String("run", "", "run only the specs whose name matches this regular expression; the others keep their last result")
	again := flag.Bool("again", false, "run only the specs that have no result yet, or did not pass")
	shard := flag.Int("shard", 0, "be that shard of another run of this program")
	flag.Parse()
	pattern, err := regexp.Compile(*focus)
	if err != nil {
		return fmt.Errorf("-run: %w", err)
	}
	if *shards < 1 || flag.NArg() > 0 {
		return errors.New("-shards must be 1 or more, and specs are chosen with -run")
	}
	if s.dir, err = filepath.Abs(s.dir); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	specs, err := s.list(ctx)
	if err != nil {
		return err
	}
	if *shard > 0 {
		return s.work(ctx, *shard, specs)
	}

	chosen := slices.DeleteFunc(slices.Clone(specs), func(one spec) bool {
		return !pattern.MatchString(one.name) || *again && s.result(one).State == passed
	})
	if len(chosen) == 0 && !*again {
		return fmt.Errorf("none of the %d specs matches %q", len(specs), *focus)
	}
	if err := s.enqueue(specs, chosen); err != nil {
		return err
	}
	err = s.runShards(ctx, min(*shards, len(chosen)))
	s.print(os.Stdout, specs)
	if slices.ContainsFunc(chosen, func(one spec) bool { return !s.result(one).good() }) {
		err = errors.Join(err, fmt.Errorf("not every spec passed; their logs are in %s", s.dir))
	}
	return err
}

func (s *suite) runShards(ctx context.Context, count int) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	failures := make([]error, count)
	var running sync.WaitGroup
	for i := range count {
		running.Go(func() {
			select {
			case <-ctx.Done():
				return
			case <-time.After(time.Duration(i) * stagger):
			}
			args := append([]string{self, fmt.Sprint("-shard=", i+1)}, os.Args[1:]...)
			cmd := exec.CommandContext(ctx, filepath.Join(s.root, "hack", "loopback-only.sh"), args...)
			cmd.Stderr = os.Stderr
			cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
			if err := execute(cmd); err != nil {
				failures[i] = fmt.Errorf("shard %d: %w", i+1, err)
			}
		})
	}
	running.Wait()
	return errors.Join(failures...)
}

// execute runs a program that cannot outlive this one.
func execute(cmd *exec.Cmd) error {
	done, err := process.Start(cmd, true)
	if err != nil {
		return err
	}
	return <-done
}
