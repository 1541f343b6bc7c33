// Package api holds what the methods of package cluster take and return. It is plain
// data, and the results marshal to the JSON that the commands print with -o json.
package api

import (
	"context"
	"log/slog"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
)

// Options say where a cluster's credentials and state are found. The zero value is usable.
type Options struct {
	// Cloud is a clouds.yaml entry that overrides the file's.
	Cloud string
	// StateDir replaces .openstack-talos/NAME beside the file.
	StateDir string
	// Kubeconfig and Talosconfig are the user's own files, into which contexts
	// are merged. The defaults are those of kubectl and talosctl.
	Kubeconfig, Talosconfig string
	// Getenv replaces os.Getenv for OS_* and OPENSTACK_TALOS_* variables.
	Getenv func(string) string
	// LookupHost replaces this machine's resolver for endpoint.dnsName.
	LookupHost func(ctx context.Context, name string) (addresses []string, err error)
	// Password asks for a password that clouds.yaml lacks.
	Password func(label string) (string, error)
	// Progress receives events, from many goroutines at once.
	Progress func(progress.Event)
	// Log receives a record for each OpenStack request and each planned step, without secrets.
	Log *slog.Logger
}
