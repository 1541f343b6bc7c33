package state

import (
	"fmt"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/atomicfile"
)

// Adopt stores the same cluster's secrets with other CAs. The former ones are first
// copied to a new folder below deleted/, which Open can read.
func (f *Store) Adopt(bundle *secrets.Bundle) (formerDir string, err error) {
	err = f.locked(func() error {
		now, err := Open(f.Dir, f.options)
		if err != nil {
			return err
		}
		if id := ClusterID(now.Name, bundle); id != now.ClusterID {
			return fmt.Errorf("they are those of cluster %s, and %s belongs to cluster %s", id, f.Dir, now.ClusterID)
		}
		// After this, the folder has one file of secrets, which one write replaces.
		if err := now.sync(); err != nil {
			return err
		}
		name, former, err := now.seal()
		if err != nil {
			return err
		}
		if now.secretsYAML, err = yaml.Marshal(bundle); err != nil {
			return err
		}
		if now.Secrets, err = parseSecrets(now.secretsYAML); err != nil {
			return err
		}
		_, content, err := now.seal()
		if err != nil {
			return err
		}
		aside, err := now.newAside()
		if err != nil {
			return err
		}
		if err := aside.writeRecord(recordFile, now.recipients()); err != nil {
			return err
		}
		if err := atomicfile.Write(aside.Path(name), former); err != nil {
			return err
		}
		if err := atomicfile.Write(f.Path(name), content); err != nil {
			return err
		}
		formerDir, f.Secrets, f.secretsYAML = aside.Dir, now.Secrets, now.secretsYAML
		return nil
	})
	if err != nil {
		return "", fmt.Errorf("store the new secrets: %w", err)
	}
	return formerDir, nil
}
