//go:build linux

package safety

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/labtest"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/testenv"
)

const clusterFile = `apiVersion: openstack-talos/v1
kind: Cluster
name: demo
controlPlane: {count: 1, flavor: m1.medium, schedulable: true}
`

func cheapLab(t *testing.T) *lab.Lab {
	t.Parallel()
	return labtest.Start(t, lab.Options{NoKubernetes: true})
}

// desk is a user with the file of the cluster demo.
type desk struct{ testenv.Env }

func newDesk(t *testing.T, l *lab.Lab) *desk {
	d := &desk{testenv.On(t, l)}
	d.WriteFile("cluster.yaml", clusterFile)
	return d
}

// state names a file of the state folder, as path, put and get take it.
func state(name string) string { return filepath.Join(".openstack-talos", "demo", name) }

// up goes as far as a lab without Kubernetes can.
func (d *desk) up(opts cluster.UpOptions) (*cluster.UpResult, error) {
	opts.Until = cluster.Active
	return d.Open(nil).Up(d.Context(), opts)
}

// build makes a cluster, and returns once its node answers.
func (d *desk) build(bundle *secrets.Bundle) *cluster.UpResult {
	d.Helper()
	result, err := d.up(cluster.UpOptions{Secrets: d.WriteSecrets(bundle)})
	d.Must(errors.Join(err, d.Sync(d.Context())))
	return result
}

// refused runs up, which must fail with those words and change nothing.
func (d *desk) refused(opts cluster.UpOptions, words ...string) {
	d.Helper()
	hadFolder := d.Exists(".openstack-talos")
	d.Simulator.ResetCalls()
	_, err := d.up(opts)
	d.MustFail(err, words...)
	if writes := d.Simulator.Writes(); len(writes) > 0 || !cluster.NothingChanged(err) || d.Exists(".openstack-talos") != hadFolder {
		d.Errorf("a refused run wrote %v or a state folder, or does not say that it changed nothing: %v", writes, err)
	}
}

// adopts runs up, which must find the cluster as it should be and write nothing to the cloud.
func (d *desk) adopts(id string, opts cluster.UpOptions) {
	d.Helper()
	d.Simulator.ResetCalls()
	result, err := d.up(opts)
	d.Must(err)
	if writes := d.Simulator.Writes(); result.ID != id || len(writes) > 0 {
		d.Errorf("got the cluster %s and the writes %v, want %s and none", result.ID, writes, id)
	}
}
