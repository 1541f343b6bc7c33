package ops

import (
	"context"
	"encoding/json"
	"io/fs"
	"os"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/doctor"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// attachStatus adds the status of what doctor has read, or the reason why there is none.
func (c *Cluster) attachStatus(ctx context.Context, report *doctor.Report, e *examination, found *cluster.State) {
	var status *api.Status
	err := e.CloudErr
	switch {
	case c.Spec == nil && c.Route.Kube == nil:
		err = e.NoKubeconfig
	case c.Spec == nil:
		status, err = c.statusElsewhere(ctx, found)
	case err == nil:
		status, err = c.statusOf(ctx, e.folder, e.Observed, found)
	}
	if status == nil {
		status = &api.Status{Cluster: report.Cluster, State: api.StateUnreachable, Reason: err.Error()}
	}
	text, _ := json.MarshalIndent(status, "", "  ") // It holds only text and numbers.
	report.Attach("status.json", text)
}

// attachFiles adds the redacted file, with its bases laid in, and the run logs. One that cannot be read is replaced by the reason.
func (c *Cluster) attachFiles(report *doctor.Report) {
	attach := func(path string, text []byte, err error) {
		if err != nil {
			text = []byte("# " + err.Error() + "\n")
		}
		report.Attach(path, text)
	}
	text, _, err := c.Spec.Flatten()
	if err == nil {
		text, err = doctor.RedactFile(text)
	}
	attach("cluster.yaml", text, err)
	dir := os.DirFS(c.StateDir)
	logs, _ := fs.Glob(dir, "logs/*.log") // The pattern is valid.
	for _, path := range logs {
		text, err := fs.ReadFile(dir, path)
		attach(path, text, err)
	}
}

// secretsOf returns every secret that this machine knows of the cluster.
func (c *Cluster) secretsOf(folder *state.Store) []string {
	bundle, _ := yaml.Marshal(folder.Secrets) // It was read from YAML.
	file, _ := json.Marshal(c.Spec)
	key, _ := machineconfig.TailscaleKey(c.Spec, c.Options.Getenv)
	secrets := slices.Concat(redact.FindAll(redact.Documents(bundle), redact.Documents(file)), c.Spec.Secrets(), []string{key})
	patches := slices.Clone(c.Spec.Talos.Patches)
	for _, pool := range c.Spec.Pools() {
		patches = append(patches, pool.Patches...)
	}
	for _, group := range c.Spec.Talos.NodePatches {
		patches = append(patches, group.Patches...)
	}
	for _, patch := range patches {
		secrets = append(secrets, redact.FindAll(redact.Documents(patch.YAML))...)
	}
	return secrets
}
