package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// spec is one of the suite's tests.
type spec struct {
	name string
	// id begins the names of its files.
	id   string
	slow bool
}

// specReport is the part of Ginkgo's report that is read.
type specReport struct {
	ContainerHierarchyTexts    []string
	LeafNodeType, LeafNodeText string
	State                      string
	RunTime                    time.Duration
	Failure                    struct {
		Message, ForwardedPanic string
		Location                struct {
			FileName   string
			LineNumber int
		}
		ProgressReport struct {
			CurrentStepText   string
			AdditionalReports []string
		}
	}
}

func (r specReport) name() string {
	return strings.Join(append(slices.Clone(r.ContainerHierarchyTexts), r.LeafNodeText), " ")
}

// reason says on one line why a spec failed or was skipped.
func (r specReport) reason() string {
	failure := r.Failure
	words := append([]string{failure.Message, failure.ForwardedPanic}, failure.ProgressReport.AdditionalReports...)
	if step := failure.ProgressReport.CurrentStepText; step != "" {
		words = slices.Insert(words, 1, "while "+step+":")
	}
	text := strings.Join(strings.Fields(strings.Join(words, " ")), " ")
	if text == "" {
		return ""
	}
	return fmt.Sprintf("%.400s (%s:%d)", text, filepath.Base(failure.Location.FileName), failure.Location.LineNumber)
}

// ginkgo runs the suite's program, and returns its report. Failed specs are no error.
func (s *suite) ginkgo(ctx context.Context, env []string, output io.Writer, args ...string) ([]specReport, error) {
	scratch, err := os.MkdirTemp("", "karpenter")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	file := filepath.Join(scratch, "report.json")
	cmd := exec.CommandContext(ctx, filepath.Join(s.root, "bin", "karpenter-suite"), append(args, "-ginkgo.no-color", "-ginkgo.json-report="+file)...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = scratch, append(env, "OUTPUT_DIR="+scratch), output, output
	ended := execute(cmd)
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("the suite wrote no report: %w", cmp.Or(ended, err))
	}
	var reports []struct{ SpecReports []specReport }
	if err := json.Unmarshal(text, &reports); err != nil || len(reports) != 1 {
		return nil, errors.Join(errors.New("the suite's report cannot be read"), err)
	}
	return reports[0].SpecReports, nil
}

// list returns all specs, the slow ones first.
func (s *suite) list(ctx context.Context) ([]spec, error) {
	reports, err := s.ginkgo(ctx, nil, io.Discard, "-ginkgo.dry-run")
	if err != nil {
		return nil, fmt.Errorf("%w; run `make test-karpenter`", err)
	}
	var names []string
	for _, report := range reports {
		if report.LeafNodeType == "It" {
			names = append(names, report.name())
		}
	}
	slices.Sort(names)
	slow := regexp.MustCompile(`registration timeout|^Drift Failure should not disrupt|^Chaos|^Performance|Utilization`)
	var first, rest []spec
	for i, name := range names {
		if one := (spec{name: name, id: fmt.Sprintf("%03d", i+1), slow: slow.MatchString(name)}); one.slow {
			first = append(first, one)
		} else {
			rest = append(rest, one)
		}
	}
	return append(first, rest...), nil
}

func (s *suite) file(one spec, ending string) string { return filepath.Join(s.dir, one.id+ending) }

// enqueue leaves a ticket for each chosen spec, in place of its last result.
func (s *suite) enqueue(all, chosen []spec) (err error) {
	for _, one := range all {
		err = errors.Join(err, os.RemoveAll(s.file(one, ".ticket")))
	}
	for _, one := range chosen {
		err = errors.Join(err, os.RemoveAll(s.file(one, ".json")), os.WriteFile(s.file(one, ".ticket"), nil, 0o600))
	}
	return err
}

// take reports whether this shard has got the spec's ticket.
func (s *suite) take(one spec) bool { return os.Remove(s.file(one, ".ticket")) == nil }
