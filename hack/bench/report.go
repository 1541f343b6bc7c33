package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
)

// report collects the table.
type report struct {
	began       time.Time
	load        string
	rows, notes []string
	// subject heads the next row.
	subject string
}

func (r *report) begin() {
	r.began = time.Now()
	text, _ := os.ReadFile("/proc/loadavg")
	r.load, _, _ = strings.Cut(string(text), " ")
}

func (r *report) about(format string, args ...any) { r.subject = fmt.Sprintf(format, args...) }

func (r *report) row(figure, measured, target string, met bool) {
	result := "**missed**"
	if met {
		result = "met"
	}
	cells := []string{r.subject, figure, measured, target, result}
	for i, cell := range cells {
		cells[i] = strings.ReplaceAll(cell, "|", `\|`)
	}
	r.rows, r.subject = append(r.rows, "| "+strings.Join(cells, " | ")+" |"), ""
}

// ratio is a row that holds one time against another.
func (r *report) ratio(figure string, ours, theirs time.Duration, most float64) {
	ratio := float64(ours) / float64(theirs)
	r.row(figure, fmt.Sprintf("%s / %s = %.2f", brief(ours), brief(theirs), ratio), fmt.Sprintf("at most %.2f", most), ratio <= most)
}

// atMost is a row for a count. The aside follows the figure.
func (r *report) atMost(figure string, count, most int, aside string) {
	r.row(figure, strings.TrimSpace(fmt.Sprint(count, " ", aside)), fmt.Sprint("at most ", most), count <= most)
}

func (r *report) note(format string, args ...any) {
	r.notes = append(r.notes, "- "+fmt.Sprintf(format, args...))
}

func (r *report) print(w io.Writer, rounds int) {
	fmt.Fprintf(w, "<!-- bench:begin -->\n| Benchmark | Figure | Measured | Target | Result |\n|---|---|---|---|---|\n%s\n\n", strings.Join(r.rows, "\n"))
	r.note("`%s` took %s, with medians of %d, on %d cores of %s with %s. The load average was %s at the start.",
		strings.Join(append([]string{"bin/bench"}, os.Args[1:]...), " "), time.Since(r.began).Round(time.Second), rounds,
		runtime.NumCPU(), cmp.Or(procField("cpuinfo", "model name"), runtime.GOARCH), runtime.Version(), r.load)
	fmt.Fprintf(w, "%s\n<!-- bench:end -->\n", strings.Join(r.notes, "\n"))
}

// procField returns the first value of that name in a file of /proc, or "".
func procField(file, name string) string {
	text, _ := os.ReadFile("/proc/" + file)
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func brief(d time.Duration) string {
	if d < time.Second {
		return fmt.Sprintf("%d ms", d.Milliseconds())
	}
	return fmt.Sprintf("%.1f s", d.Seconds())
}

// samples are the runs of one command.
type samples []usage

// middle is the run in the middle by that figure. Of two, it is the greater.
func middle[T cmp.Ordered](s samples, figure func(usage) T) usage {
	return slices.SortedFunc(slices.Values(s), func(a, b usage) int { return cmp.Compare(figure(a), figure(b)) })[len(s)/2]
}

func median[T cmp.Ordered](s samples, figure func(usage) T) T { return figure(middle(s, figure)) }

func most[T cmp.Ordered](s samples, figure func(usage) T) T {
	return figure(slices.MaxFunc(s, func(a, b usage) int { return cmp.Compare(figure(a), figure(b)) }))
}

func wall(u usage) time.Duration { return u.wall }
func cpu(u usage) time.Duration  { return u.cpu }
func peakMB(u usage) int         { return u.peakMB }
func calls(u usage) int          { return u.calls }

// profile notes where the middle one of runs with `--timings -o json` spent its time.
func (r *report) profile(title string, runs samples) error {
	var result struct{ Timings progress.Timings }
	run := middle(runs, wall)
	if err := json.Unmarshal(run.stdout, &result); err != nil {
		return fmt.Errorf("read the timings of %s: %w", title, err)
	}
	var parts []string
	rest := run.wall.Seconds()
	for _, step := range result.Timings.Steps {
		if step.Critical && step.Seconds >= 0.5 {
			parts, rest = append(parts, fmt.Sprintf("%s %.1f s", step.Step, step.Seconds)), rest-step.Seconds
		}
	}
	r.note("The critical path of %s: %s.", title, strings.Join(append(parts, fmt.Sprintf("all else %.1f s", rest)), ", "))
	return nil
}
