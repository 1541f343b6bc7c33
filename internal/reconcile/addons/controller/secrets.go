package controller

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
)

// Installed holds the Secrets that we have written for the controller, by name. They are the first
// of it to come and the last to go, so it is empty only for a cluster that has nothing of it.
type Installed map[string]*corev1.Secret

// Read makes one call.
func Read(ctx context.Context, client *kube.Client) (Installed, error) {
	list, err := client.CoreV1().Secrets(Namespace).List(ctx, metav1.ListOptions{LabelSelector: labels.FormatLabels(cloudconfig.OurLabels())})
	if err != nil {
		return nil, fmt.Errorf("reading the controller's Secrets: %w", err)
	}
	installed := Installed{}
	for _, secret := range list.Items {
		installed[secret.Name] = &secret
	}
	return installed, nil
}

// readPatiently is Read for a step, which outlasts an API server that restarts.
func readPatiently(ctx context.Context, client *kube.Client) (installed Installed, err error) {
	err = addons.Retry(ctx, func(ctx context.Context) error {
		installed, err = Read(ctx, client)
		return err
	})
	return installed, err
}

// decode returns nil for a Secret that is missing or cannot be read. Either is written anew.
func decode[T controllerconfig.Settings | controllerconfig.Template](secret *corev1.Secret) *T {
	if secret == nil {
		return nil
	}
	value, _ := controllerconfig.Decode[T](secret)
	return value
}

// Settings returns nil if there are none.
func (i Installed) Settings() *controllerconfig.Settings {
	return decode[controllerconfig.Settings](i[controllerconfig.SettingsSecret])
}

// Template returns nil if the pool has none.
func (i Installed) Template(pool string) *controllerconfig.Template {
	return decode[controllerconfig.Template](i[controllerconfig.TemplateSecret(pool)])
}

// pools names those that have a template.
func (i Installed) pools() (names []string) {
	for _, name := range slices.Sorted(maps.Keys(i)) {
		if pool, ok := strings.CutPrefix(name, controllerconfig.TemplateSecret("")); ok {
			names = append(names, pool)
		}
	}
	return names
}

// holds reports whether writing the Secret would change nothing.
func (i Installed) holds(wanted *corev1.Secret) bool {
	live := i[wanted.Name]
	return live != nil && maps.EqualFunc(live.Data, wanted.Data, bytes.Equal) && maps.Equal(live.Annotations, annotated(live, wanted))
}

// annotated returns the annotations of live, with those of wanted in the place of ours.
func annotated(live, wanted *corev1.Secret) map[string]string {
	annotations := labels.Merge(live.Annotations, nil)
	delete(annotations, keys.CredentialID)
	delete(annotations, keys.CredentialOwner)
	return labels.Merge(annotations, wanted.Annotations)
}

// write stores a Secret unless it is there, and notes it.
func (i Installed) write(ctx context.Context, client *kube.Client, wanted *corev1.Secret) error {
	if i.holds(wanted) {
		return nil
	}
	secrets := client.CoreV1().Secrets(Namespace)
	return addons.Retry(ctx, func(ctx context.Context) error {
		next, err := cloudconfig.ReadSecret(ctx, client, Namespace, wanted.Name)
		switch {
		case err != nil:
			return err
		case next == nil:
			next = wanted.DeepCopy()
			next.Labels = cloudconfig.OurLabels()
			next, err = secrets.Create(ctx, next, metav1.CreateOptions{})
		case !cloudconfig.IsOurs(next):
			return problem.New("there is already a Secret %s in %s that was made another way", wanted.Name, Namespace).Next("Save a copy, and delete it.")
		default:
			next.Data, next.Annotations = wanted.Data, annotated(next, wanted)
			next, err = secrets.Update(ctx, next, metav1.UpdateOptions{})
		}
		if err != nil {
			return fmt.Errorf("writing Secret %s in %s: %w", wanted.Name, Namespace, err)
		}
		i[wanted.Name] = next
		return nil
	})
}

// remove deletes a Secret if it is there.
func (i Installed) remove(ctx context.Context, client *kube.Client, name string) error {
	if i[name] == nil {
		return nil
	}
	delete(i, name)
	return addons.Retry(ctx, func(ctx context.Context) error {
		return kube.IgnoreNotFound(client.CoreV1().Secrets(Namespace).Delete(ctx, name, metav1.DeleteOptions{}))
	})
}

// settingsSecret names the stored login beside the settings. A new login thus gives them a new
// checksum, and the controller's report of that checksum shows that it has left the old login.
func (i Installed) settingsSecret(settings *controllerconfig.Settings) (*corev1.Secret, error) {
	secret, err := controllerconfig.Encode(controllerconfig.SettingsSecret, settings)
	secret.Annotations = map[string]string{keys.ConfigChecksum: ""}
	if login := i[controllerconfig.LoginSecret]; login != nil {
		secret.Annotations[keys.ConfigChecksum] = controllerconfig.Checksum(login)
	}
	return secret, err
}

func (i Installed) writeSettings(ctx context.Context, client *kube.Client, settings *controllerconfig.Settings) error {
	secret, err := i.settingsSecret(settings)
	if err != nil {
		return err
	}
	return i.write(ctx, client, secret)
}

// WriteSettings replaces the settings of an installed controller, and does not wait for it.
func WriteSettings(ctx context.Context, client *kube.Client, settings *controllerconfig.Settings) error {
	installed, err := readPatiently(ctx, client)
	if err != nil {
		return err
	}
	return installed.writeSettings(ctx, client, settings)
}

// WriteTemplates replaces the templates of some pools, and does not wait for the controller.
func WriteTemplates(ctx context.Context, client *kube.Client, templates map[string]*controllerconfig.Template) error {
	installed, err := readPatiently(ctx, client)
	if err != nil {
		return err
	}
	for _, pool := range slices.Sorted(maps.Keys(templates)) {
		secret, err := controllerconfig.Encode(controllerconfig.TemplateSecret(pool), templates[pool])
		if err != nil {
			return err
		}
		if err := installed.write(ctx, client, secret); err != nil {
			return err
		}
	}
	return nil
}
