//go:build linux

package readers

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testenv"
)

const fleet = "../../examples/fleet"

// forge runs the jobs of the example's pipelines. Each gets a fresh clone, and only the variables that its file gives it.
type forge struct {
	*testenv.Env
	repository string
	// settings are the repository's variables and secrets.
	settings map[string]string
	// artifacts holds the files that jobs have handed on, and comments those of the pull request.
	artifacts, comments string
}

func newForge(e *testenv.Env, settings map[string]string) *forge {
	f := &forge{Env: e, repository: e.TempDir(), settings: settings, artifacts: e.TempDir(), comments: e.Path("comments.md")}
	e.Must(os.CopyFS(f.repository, os.DirFS(fleet)))
	// The release holds a link to this test, which is the plugin under that name.
	program := must.Get(os.Executable())(e.T)
	release := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		packed := gzip.NewWriter(w)
		archive := tar.NewWriter(packed)
		link := &tar.Header{Typeflag: tar.TypeSymlink, Name: plugin, Linkname: program, Mode: 0o755}
		if err := errors.Join(archive.WriteHeader(link), archive.Close(), packed.Close()); err != nil {
			e.Error(err)
		}
	}))
	e.Cleanup(release.Close)
	settings["RELEASE_URL"] = release.URL
	gh := e.WriteFile("bin/gh", "#!/bin/sh\n[ \"$1 $2 $3 $4\" = 'pr comment 7 --body-file' ] && cat \"$5\" >> '"+f.comments+"'\n")
	e.Must(os.Chmod(gh, 0o700))
	return f
}

// commit edits a file of the repository.
func (f *forge) commit(name, old, text string) {
	f.Helper()
	path := filepath.Join(f.repository, name)
	before := string(must.Get(os.ReadFile(path))(f.T))
	if !strings.Contains(before, old) {
		f.Fatalf("%s lacks %q", name, old)
	}
	f.Must(os.WriteFile(path, []byte(strings.Replace(before, old, text, 1)), 0o600))
}

func (f *forge) clone() *testenv.Env {
	runner := blank(f.Env)
	runner.Environ["PATH"] = f.Path("bin") + ":" + os.Getenv("PATH")
	f.Must(os.CopyFS(runner.WorkDir, os.DirFS(f.repository)))
	return runner
}

func (f *forge) read(name string, into any) {
	f.Helper()
	f.Must(yaml.Unmarshal(must.Get(os.ReadFile(filepath.Join(f.repository, name)))(f.T), into))
}

// shell runs a script with further variables, and adds its output to the log.
func shell(runner *testenv.Env, variables map[string]string, script string, log *strings.Builder) int {
	with := *runner
	with.Environ = maps.Clone(runner.Environ)
	maps.Copy(with.Environ, variables)
	code, stdout, stderr := with.Try("bash", "-eo", "pipefail", "-c", script)
	log.WriteString(stdout + stderr)
	return code
}

var expression = regexp.MustCompile(`\$\{\{ ([\w.]+) \}\}`)

// github runs one job of the workflow for one cluster, and returns its exit code and its log.
func (f *forge) github(event, name, cluster string) (int, string) {
	f.Helper()
	var workflow struct {
		Env  map[string]string
		Jobs map[string]struct {
			Env   map[string]string
			Steps []struct {
				If, Uses, Run string
				Env, With     map[string]string
			}
		}
	}
	f.read(".github/workflows/clusters.yml", &workflow)
	runner, job, log := f.clone(), workflow.Jobs[name], &strings.Builder{}
	context := map[string]string{"matrix.cluster": cluster, "github.event.number": "7"}
	for name, value := range f.settings {
		context["vars."+name], context["secrets."+name] = value, value
	}
	expand := func(text string) string {
		return expression.ReplaceAllStringFunc(text, func(match string) string { return context[expression.FindStringSubmatch(match)[1]] })
	}
	if len(job.Steps) == 0 {
		f.Fatalf("the workflow has no job %s", name)
	}
	var failure int
	for _, step := range job.Steps {
		condition, afterFailure := strings.CutSuffix(step.If, " && !cancelled()")
		variables := map[string]string{"GITHUB_STEP_SUMMARY": runner.Path("summary.md")}
		for _, level := range []map[string]string{workflow.Env, job.Env, step.Env} {
			for name, value := range level {
				variables[name] = expand(value)
			}
		}
		artifact := filepath.Join(f.artifacts, expand(step.With["name"]))
		switch action, _, _ := strings.Cut(step.Uses, "@"); {
		case failure != 0 && !afterFailure, condition != "" && condition != "github.event_name == '"+event+"'", action == "actions/checkout":
		case action == "actions/upload-artifact":
			f.Must(errors.Join(os.RemoveAll(artifact), os.Mkdir(artifact, 0o700)))
			f.Must(os.Rename(runner.Path(step.With["path"]), filepath.Join(artifact, step.With["path"])))
		case action == "actions/download-artifact":
			f.Must(os.CopyFS(runner.WorkDir, os.DirFS(artifact)))
		case action != "":
			f.Fatalf("this test does not know the action %s", action)
		default:
			failure = cmp.Or(failure, shell(runner, variables, step.Run, log))
		}
	}
	return failure, log.String()
}

// gitlab is github for .gitlab-ci.yml.
func (f *forge) gitlab(_, name, cluster string) (int, string) {
	f.Helper()
	type section struct {
		Extends      string
		Variables    map[string]string
		BeforeScript []string `yaml:"before_script"`
		Script       []string
		Artifacts    struct{ Paths []string }
	}
	var pipeline struct {
		Stages    []string
		Variables map[string]string
		Sections  map[string]section `yaml:",inline"`
	}
	f.read(".gitlab-ci.yml", &pipeline)
	runner, log := f.clone(), &strings.Builder{}
	variables := map[string]string{"RELEASE_URL": f.settings["RELEASE_URL"], "OS_AUTH_URL": f.settings["OS_AUTH_URL"]}
	job, inMatrix := pipeline.Sections[name]
	if inMatrix {
		variables["CLUSTER"] = cluster
	} else {
		// The job of an environment gets its variables, and the artifacts of earlier stages.
		job, variables["SOPS_AGE_KEY"] = pipeline.Sections[name+" "+cluster], f.settings["SOPS_AGE_KEY"]
		f.Must(os.CopyFS(runner.WorkDir, os.DirFS(f.artifacts)))
	}
	base := pipeline.Sections[job.Extends]
	for _, level := range []map[string]string{pipeline.Variables, base.Variables, job.Variables} {
		for name, value := range level {
			variables[name] = os.Expand(value, func(name string) string { return f.settings[name] })
		}
	}
	script := job.Script
	if script == nil {
		script = base.Script
	}
	if script == nil {
		f.Fatalf("the pipeline has no job %s", name)
	}
	code := shell(runner, variables, strings.Join(append(pipeline.Sections["default"].BeforeScript, script...), "\n"), log)
	for _, path := range job.Artifacts.Paths {
		if code == 0 {
			f.Must(os.CopyFS(filepath.Join(f.artifacts, path), os.DirFS(runner.Path(path))))
		}
	}
	return code, log.String()
}

type pipeline func(event, job, cluster string) (int, string)

// expect runs a job for those clusters, and returns its logs.
func (f *forge) expect(want int, run pipeline, event, job string, clusters ...string) (logs string) {
	f.Helper()
	for _, cluster := range clusters {
		code, log := run(event, job, cluster)
		if code != want {
			f.Fatalf("the job %s of %s ended with %d, want %d:\n%s", job, cluster, code, want, log)
		}
		logs += log
	}
	return logs
}

func (f *forge) in(t *testing.T) *forge {
	sub := *f
	sub.Env, sub.artifacts = f.In(t), t.TempDir()
	return &sub
}
