//go:build linux

// Package testenv gives a test a user: a lab, a work folder with a cluster.yaml, the plugins and clients.
// It imports the CLI, so the in-package tests of internal/ use its lower half, hack/lab/labtest.
package testenv

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/labtest"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
)

// Env is one user of a lab. A suite embeds it by value, so that a copy can have a subtest's T.
type Env struct {
	*testing.T
	*lab.Lab
	// WorkDir is the user's working and home folder. It holds their kubeconfig and talosconfig.
	WorkDir string
	// Environ is the user's whole environment. Copies of an Env share it.
	Environ map[string]string
	// Bin is the folder of the plugins to run. If it is empty, the test program stands in for them; see Main.
	Bin string
	// Timeout only turns a run or a wait that hangs into a failure with its cause.
	Timeout time.Duration
}

// New starts a lab, and returns a user of it.
func New(t *testing.T, opts lab.Options) Env {
	t.Helper()
	return On(t, labtest.Start(t, opts))
}

// On returns another user of a lab that runs.
func On(t *testing.T, l *lab.Lab) Env {
	e := Env{T: t, Lab: l, Environ: labtest.Environ(l), Timeout: 8 * time.Minute}
	for _, name := range []string{"TMPDIR", "GORACE"} {
		e.Environ[name] = os.Getenv(name)
	}
	return e.Elsewhere()
}

// Elsewhere returns the same user on another machine, with an empty folder and a copy of the environment.
func (e *Env) Elsewhere() Env {
	other := *e
	other.WorkDir = e.TempDir()
	other.Environ = maps.Clone(e.Environ)
	other.Environ["HOME"] = other.WorkDir
	other.Environ["KUBECONFIG"] = other.Path("kubeconfig")
	other.Environ["TALOSCONFIG"] = other.Path("talosconfig")
	return other
}

// In returns the same user, reporting to a subtest.
func (e *Env) In(t *testing.T) *Env {
	sub := *e
	sub.T = t
	return &sub
}

// Step runs a subtest that builds on those before it, so one that stops short ends the test.
func (e *Env) Step(name string, test func(*testing.T)) {
	ended := true
	e.Run(name, func(t *testing.T) {
		ended = false
		test(t)
		ended = true
	})
	if !ended {
		e.FailNow()
	}
}

// Getenv is os.Getenv for the user.
func (e *Env) Getenv(name string) string { return e.Environ[name] }

// RunContext returns a context for one run, which ends after Timeout. Unlike Context, it serves clean-ups too.
func (e *Env) RunContext() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), e.Timeout)
	e.Cleanup(cancel)
	return ctx
}

// Must ends the test at an error.
func (e *Env) Must(err error) {
	e.Helper()
	must.Succeed(e.T, err)
}

// MustFail ends the test unless there is an error that holds all the words.
func (e *Env) MustFail(err error, words ...string) {
	e.Helper()
	must.Fail(e.T, err, words...)
}

// Eventually waits until pending, which says what is still missing, returns "".
func (e *Env) Eventually(what string, pending func() string) {
	e.Helper()
	must.Eventually(e.T, what, e.Timeout, func(context.Context) error {
		if state := pending(); state != "" {
			return errors.New(state)
		}
		return nil
	})
}

// Path returns the path of a file in the work folder.
func (e *Env) Path(name string) string { return filepath.Join(e.WorkDir, name) }

// WriteFile writes a file in the work folder, and returns its path.
func (e *Env) WriteFile(name, text string) string {
	e.Helper()
	path := e.Path(name)
	e.Must(os.MkdirAll(filepath.Dir(path), 0o700))
	e.Must(os.WriteFile(path, []byte(text), 0o600))
	return path
}

// ReadFile reads a file in the work folder.
func (e *Env) ReadFile(name string) string {
	e.Helper()
	return string(must.Get(os.ReadFile(e.Path(name)))(e.T))
}

// Exists reports whether the work folder has a file.
func (e *Env) Exists(name string) bool {
	_, err := os.Stat(e.Path(name))
	return !errors.Is(err, fs.ErrNotExist)
}

// WriteCluster writes cluster.yaml, with the fields that follow the name.
func (e *Env) WriteCluster(name, fields string) {
	e.Helper()
	header := []string{"apiVersion: " + spec.APIVersion, "kind: " + spec.Kind, "name: " + name}
	e.WriteFile("cluster.yaml", strings.Join(header, "\n")+"\n"+fields)
}

// WriteSecrets writes secrets.yaml, for the flag --secrets, and returns its path.
func (e *Env) WriteSecrets(bundle *secrets.Bundle) string {
	e.Helper()
	return e.WriteFile("secrets.yaml", string(must.Get(yaml.Marshal(bundle))(e.T)))
}
