//go:build linux

package scenario

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/labtest"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// The marks that a comment may put on the shell block below it. A block without one is run, and must succeed.
const (
	markFails  = "fails"
	markNotRun = "not run here"
)

// block is a shell block of a page.
type block struct {
	line       int
	mark, text string
	// output is the text block that follows it at once, if any. Each of its lines
	// must be printed, in that order, and "…" stands for any text.
	output string
}

var fenced = regexp.MustCompile("(?ms)^(?:<!-- ([^\n]*) -->\n)?```(\\w*)\n(.*?)^```\n")

func blocksOf(t *testing.T, page string) (blocks []block) {
	t.Helper()
	text, end := read(t, page), 0
	matches := fenced.FindAllStringSubmatchIndex(text, -1)
	if 2*len(matches) != strings.Count(text, "```") {
		t.Fatalf("%s has a code block that this test cannot read", page)
	}
	for _, at := range matches {
		b := block{line: strings.Count(text[:at[0]], "\n") + 1, text: text[at[6]:at[7]]}
		if at[2] >= 0 {
			b.mark = text[at[2]:at[3]]
		}
		switch language := text[at[4]:at[5]]; {
		case language == "sh" && slices.Contains([]string{"", markFails, markNotRun}, b.mark):
			blocks, end = append(blocks, b), at[1]
		case language == "text" && end > 0 && strings.TrimSpace(text[end:at[0]]) == "" && blocks[len(blocks)-1].mark != markNotRun:
			blocks[len(blocks)-1].output = b.text
		case language != "yaml":
			t.Fatalf("%s:%d: a block must be sh, the text that it prints, or yaml, and have a known mark", page, b.line)
		}
	}
	return blocks
}

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(root, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestWhatTheDocsDoNotRunHereRunsElsewhere(t *testing.T) {
	type evidence struct{ file, text string }
	elsewhere := map[string]evidence{
		"go install ./cmd/...":                     {"hack/test.sh", " go install ./cmd/... "},
		`export PATH="$(go env GOPATH)/bin:$PATH"`: {"hack/test.sh", "GOBIN="},
		"make test":           {".ci/run", " test "},
		"make test-e2e":       {".ci/run", " test-e2e "},
		"make test-all":       {".github/workflows/scheduled.yml", "make test-all"},
		"make test-openstack": {".ci/run", "test-openstack "},
		"make demo":           {"Makefile", "\thack/loopback-only.sh bin/lab run -- hack/demo.sh\n"}, // TestDemo
		"make demo-talos":     {".github/workflows/talos.yml", "target: demo-talos"},
		"make build tools":    {"Makefile", "\ndemo: build\n"},
		"bin/lab run -- bash": {"test/scenario/docs_test.go", "labtest.Start("},
		`cd "$(mktemp -d)"`:   {"test/scenario/docs_test.go", "t.TempDir()"},
	}
	for _, page := range []string{"README.md", "docs/tutorial.md", "docs/by-hand.md"} {
		for _, b := range blocksOf(t, page) {
			for line := range strings.Lines(b.text) {
				line, _, _ = strings.Cut(line, " #")
				if e, ok := elsewhere[strings.TrimSpace(line)]; b.mark == markNotRun && (!ok || !strings.Contains(read(t, e.file), e.text)) {
					t.Errorf("%s:%d: nothing is known to run %q", page, b.line, line)
				}
			}
		}
	}
}

// checkLink reports a path, from the repository's root, that does not exist or has no heading for the anchor.
func checkLink(t *testing.T, from, path, anchor string) {
	t.Helper()
	if _, err := os.Stat(filepath.Join(root, path)); err != nil {
		t.Errorf("%s: %v", from, err)
		return
	}
	if anchor == "" {
		return
	}
	punctuation := regexp.MustCompile(`[^\w -]`)
	for line := range strings.Lines(fenced.ReplaceAllString(read(t, path), "")) {
		words := strings.TrimSpace(punctuation.ReplaceAllString(line, ""))
		if strings.HasPrefix(line, "#") && strings.ToLower(strings.ReplaceAll(words, " ", "-")) == anchor {
			return
		}
	}
	t.Errorf("%s: %s has no heading for #%s", from, path, anchor)
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages, err := fs.Glob(os.DirFS(root), "docs/*.md")
	if err != nil || len(pages) == 0 {
		t.Fatalf("there are no docs: %v", err)
	}
	readme := read(t, "README.md")
	for _, page := range pages {
		if !strings.Contains(readme, "("+page+")") {
			t.Errorf("the README does not list %s", page)
		}
	}
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	for _, page := range append(pages, "README.md", "CHANGELOG.md") {
		for _, match := range link.FindAllStringSubmatch(read(t, page), -1) {
			path := page
			if match[1] != "" {
				path = filepath.Join(filepath.Dir(page), match[1])
			}
			checkLink(t, page, path, match[2])
		}
	}
}

func TestPagesThatTheCodeNamesExist(t *testing.T) {
	mention := regexp.MustCompile(`[ "(](docs/[\w-]+\.md)(?:#([\w-]+))?`)
	found := 0
	visit := func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !slices.Contains([]string{".go", ".sh", ".yaml"}, filepath.Ext(path)) {
			return err
		}
		for _, match := range mention.FindAllStringSubmatch(read(t, path), -1) {
			found++
			checkLink(t, path, match[1], match[2])
		}
		return nil
	}
	for _, dir := range []string{"cmd", "examples", "hack", "internal", "krew", "manifests", "pkg", "test"} {
		if err := fs.WalkDir(os.DirFS(root), dir, visit); err != nil {
			t.Fatal(err)
		}
	}
	if found == 0 {
		t.Error("no file names a page, so this test checks nothing")
	}
}

func TestREADME(t *testing.T) {
	tier.E2E(t)
	follow(t, "README.md", true)
}

func TestTutorial(t *testing.T) {
	tier.E2E(t)
	follow(t, "docs/tutorial.md", true)
}

func TestByHand(t *testing.T) {
	tier.E2E(t)
	follow(t, "docs/by-hand.md", false)
}

// TestDemo runs what `make demo` does once the programs are built.
func TestDemo(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	demo, err := filepath.Abs(root + "/hack/demo.sh")
	if err != nil {
		t.Fatal(err)
	}
	play(t, "hack/demo.sh", true, []block{
		{text: fmt.Sprintf("%q\n", demo), output: "nodes passed 6 nodes …\nload-balancer passed …\nvolume passed …\nCluster demo is gone.\n"},
	})
}

func follow(t *testing.T, page string, leavesNothing bool) {
	t.Parallel()
	play(t, page, leavesNothing, slices.DeleteFunc(blocksOf(t, page), func(b block) bool { return b.mark == markNotRun }))
}

// play types blocks into one shell, in an empty folder and with an empty home folder.
func play(t *testing.T, page string, leavesNothing bool, blocks []block) {
	programs := tier.Built(t)
	tier.Program(t, "kubectl")
	tier.Program(t, "talosctl")
	if len(blocks) == 0 {
		t.Fatalf("%s has no commands", page)
	}
	l, outputs := labtest.Start(t, lab.Options{}), t.TempDir()
	script := "set -euo pipefail\nlab inventory >\"$0/before\"\n"
	for i, b := range blocks {
		script += fmt.Sprintf("{\n%s} >\"$0/%d\" 2>&1", b.text, i)
		if b.mark == markFails {
			script += " && exit 99 || [ $? = 1 ]"
		}
		script += "\n"
	}
	if leavesNothing {
		script += "lab inventory | diff \"$0/before\" -\n"
	}

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "bash", "-c", script, outputs)
	cmd.Dir, cmd.Env = t.TempDir(), userVars(l, programs, t.TempDir())
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%s: %v\n%s", page, err, output)
	}
	for i, b := range blocks {
		output, err := os.ReadFile(filepath.Join(outputs, fmt.Sprint(i)))
		if err != nil {
			t.Fatalf("%s:%d was not reached", page, b.line)
		}
		t.Logf("%s:%d:\n%s\n%s", page, b.line, b.text, output)
		if missing := notPrinted(b.output, string(output)); missing != "" {
			t.Errorf("%s:%d does not print: %s", page, b.line, missing)
		}
	}
}

// notPrinted returns the first line of shown that output lacks. The width of spaces does not count.
func notPrinted(shown, output string) string {
	squeeze := func(line string) string { return strings.Join(strings.Fields(line), " ") }
	rest := strings.Split(output, "\n")
	for line := range strings.Lines(shown) {
		line = squeeze(line)
		if line == "" || line == "…" {
			continue
		}
		pattern := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(line), "…", ".*") + "$")
		i := slices.IndexFunc(rest, func(printed string) bool { return pattern.MatchString(squeeze(printed)) })
		if i < 0 {
			return line
		}
		rest = rest[i+1:]
	}
	return ""
}
