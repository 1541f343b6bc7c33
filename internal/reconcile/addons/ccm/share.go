package ccm

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/kube"
)

// patchReaders applies a merge patch to the Secret's readers: to all, or to those whose restart is due.
func patchReaders(ctx context.Context, kubeClient *kube.Client, onlyDue bool, patch string) error {
	sets := kubeClient.Clientset.AppsV1().DaemonSets(Namespace)
	readers, err := sets.List(ctx, metav1.ListOptions{LabelSelector: keys.ReadsSecret + "=" + SecretName})
	if err != nil {
		return fmt.Errorf("looking for the readers of Secret %s: %w", SecretName, err)
	}
	for _, reader := range readers.Items {
		if onlyDue && reader.Annotations[keys.RestartDue] == "" {
			continue
		}
		if _, err := sets.Patch(ctx, reader.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}); err != nil {
			return fmt.Errorf("restarting DaemonSet %s: %w", reader.Name, err)
		}
	}
	return nil
}

// shareSecret writes the Secret, and restarts its other readers if that changes a CA, a proxy
// or a setting. For a new credential, or a Secret that is written alone, the handover restarts them.
func shareSecret(ctx context.Context, kubeClient *kube.Client, wanted *corev1.Secret, alone bool) error {
	live, err := readSecret(ctx, kubeClient, Namespace, SecretName)
	if err == nil && !alone && isOurs(live) && sameLogin(live, wanted) && checksum(live) != checksum(wanted) {
		err = patchReaders(ctx, kubeClient, false, fmt.Sprintf(`{"metadata":{"annotations":{%q:"true"}}}`, keys.RestartDue))
	}
	if err == nil {
		err = writeSecret(ctx, kubeClient, wanted, alone)
	}
	if err != nil {
		return err
	}
	return patchReaders(ctx, kubeClient, true, fmt.Sprintf(`{"metadata":{"annotations":{%q:null}},"spec":{"template":{"metadata":{"annotations":{%q:%q}}}}}`,
		keys.RestartDue, keys.ConfigChecksum, checksum(wanted)))
}

// Reach returns the Helm values by which the CCM's pods reach the cloud and the Kubernetes
// API, for other pods on the host's network that read its Secret.
func (o Options) Reach() (map[string]any, error) {
	values, err := o.copyValues()
	if err != nil {
		return nil, err
	}
	s := &setup{options: o, values: values, secretEnv: map[string][]byte{}}
	if err := s.addEnv(); err != nil {
		return nil, err
	}
	reach := map[string]any{}
	for _, key := range []string{"extraEnv", "extraVolumes", "extraVolumeMounts", "hostAliases"} {
		if values[key] != nil {
			reach[key] = values[key]
		}
	}
	return reach, nil
}

// Setting returns what the values set a key of cloud.conf to, or "". The section is named as the file names it.
func (o Options) Setting(section, key string) string {
	values, _ := o.copyValues()
	settings, _ := readValues(values["cloudConfig"])
	return settings[section].get(key)
}
