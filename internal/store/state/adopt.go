package state

import (
	"fmt"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/atomicfile"
)

// Adopt replaces the stored secrets with those of the same cluster after a CA rotation. It first copies the former
// ones to a new folder below deleted/, which Open can read.
func (s *Store) Adopt(bundle *secrets.Bundle) (formerDir string, err error) {
	err = s.locked(func() error {
		current, err := Open(s.Dir, s.options)
		if err != nil {
			return err
		}
		if id := ClusterID(current.Name, bundle); id != current.ClusterID {
			return fmt.Errorf("they are those of cluster %s, and %s belongs to cluster %s", id, s.Dir, current.ClusterID)
		}
		// After this, the folder has one file of secrets, which one write replaces.
		if err := current.sync(); err != nil {
			return err
		}
		name, former, err := current.encodeSecrets()
		if err != nil {
			return err
		}
		if current.secretsYAML, err = yaml.Marshal(bundle); err != nil {
			return err
		}
		if current.Secrets, err = parseSecrets(current.secretsYAML); err != nil {
			return err
		}
		_, content, err := current.encodeSecrets()
		if err != nil {
			return err
		}
		aside, err := current.newDeletedFolder()
		if err != nil {
			return err
		}
		if err := aside.writeRecord(recordFile, current.recipients()); err != nil {
			return err
		}
		if err := atomicfile.Write(aside.Path(name), former); err != nil {
			return err
		}
		if err := atomicfile.Write(s.Path(name), content); err != nil {
			return err
		}
		formerDir, s.Secrets, s.secretsYAML = aside.Dir, current.Secrets, current.secretsYAML
		return nil
	})
	if err != nil {
		return "", fmt.Errorf("store the new secrets: %w", err)
	}
	return formerDir, nil
}
