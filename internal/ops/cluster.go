// Package ops holds the use cases, one a file. The commands and pkg/cluster both call them.
package ops

import (
	"cmp"
	"context"
	"os"
	"path/filepath"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/base/textfile"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Cluster is one cluster, and what can be done with it. Its methods must not be called side by side.
// Spec is nil for a cluster that was built elsewhere, which only some use cases serve.
type Cluster struct {
	*cluster.Target
	runLog runLog
	// missingSecrets is why the file could be loaded only without its !env and !file values, or nil.
	missingSecrets error
}

// New checks the file, and makes no call. Commands use a Selector instead.
func New(file *spec.Cluster, opts api.Options) (*Cluster, error) {
	if err := file.Validate(); err != nil {
		return nil, err
	}
	return open(file, opts, redact.New(file.Secrets()...))
}

// open takes a file that has been checked, or nil.
func open(file *spec.Cluster, opts api.Options, secrets *redact.Redactor) (*Cluster, error) {
	c := &Cluster{}
	target, err := cluster.NewTarget(file, c.runLog.tap(opts, secrets))
	if err != nil {
		return nil, err
	}
	c.Target = target
	return c, nil
}

// Talosconfig is a user's own way to the Talos API.
type Talosconfig struct {
	Path string
	// Context and Endpoints override those in the file.
	Context   string
	Endpoints []string
}

// route returns the same cluster, with the talosconfig as its route to Talos. It fails only if the file cannot be read.
func (config Talosconfig) route(target *cluster.Target) (*cluster.Target, error) {
	text, err := textfile.Read(config.Path)
	if err != nil {
		return nil, err
	}
	route := target.Route
	route.Talos = &talos.Options{Talosconfig: text, Context: config.Context, Endpoints: config.Endpoints}
	return target.Via(route), nil
}

// connect returns the target with a connection to Talos, which the caller closes. The path defaults to talosctl's. user names what needs it.
func (config Talosconfig) connect(ctx context.Context, target *cluster.Target, user string) (*cluster.Target, error) {
	// Without a home folder the read fails below, and names the flag.
	home, _ := os.UserHomeDir()
	config.Path = cmp.Or(config.Path, target.Options.Getenv("TALOSCONFIG"), filepath.Join(home, ".talos", "config"))
	target, err := config.route(target)
	if err != nil {
		return nil, problem.Usage("%s needs the cluster's talosconfig: %w", user, err).Next("Name it with --talosconfig.")
	}
	if _, err := target.Talos(ctx); err != nil {
		return nil, problem.Usage("%s: %w", config.Path, err).Next("Check --talosconfig and --talos-context. " +
			"One fresh from `talosctl gen config` has no endpoints: give a control plane's address with --endpoints.")
	}
	return target, nil
}
