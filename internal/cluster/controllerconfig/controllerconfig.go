// Package controllerconfig owns what `up` and the controller tell each other. All of it lies in Secrets and one
// ConfigMap of the controller's namespace, so the controller needs nothing but a kubeconfig. It is a stored format.
package controllerconfig

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog/release"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// The objects, all in Namespace.
const (
	Namespace = release.ControllerNamespace
	// SettingsSecret holds the Settings.
	SettingsSecret = "settings"
	// LoginSecret holds the controller's login to OpenStack.
	LoginSecret = "cloud-login"
	// ProxySecret holds the addresses of the pod's proxy, if they have a password.
	ProxySecret = "proxy"
	// TalosSecret is the name of Talos's ServiceAccount, and so of the Secret that Talos fills for it.
	TalosSecret = "talos"
	// StatusConfigMap is written by the controller. Each of its keys holds one part's report in JSON.
	StatusConfigMap = "status"
	// LeaderLease is held by the controller that is at work.
	LeaderLease = release.Controller
)

// TemplateSecret names the Secret with a worker pool's Template.
func TemplateSecret(pool string) string { return "template-" + pool }

// Settings are what the controller is to do.
type Settings struct {
	Owner     owner.ID `json:"owner"`
	ProjectID string   `json:"projectID"`
	// Karpenter says that Karpenter's controllers run.
	Karpenter bool `json:"karpenter,omitempty"`
	// Pools holds the sizes of the worker pools, by name.
	Pools  map[string]Size `json:"pools,omitempty"`
	Repair spec.Repair     `json:"repair,omitzero"`
	// Backup is nil if none are taken.
	Backup              *Backup `json:"backup,omitempty"`
	KubeletCertificates bool    `json:"kubeletCertificates,omitempty"`
	// Paused holds back scaling and repair while the cluster is stopped.
	Paused bool `json:"paused,omitempty"`
}

// Size is how many nodes a worker pool has.
type Size struct {
	// Count is the number of fixed nodes.
	Count int `json:"count"`
	// Autoscale has its defaults. It is nil if the pool gets no NodePool.
	Autoscale *spec.Autoscale `json:"autoscale,omitempty"`
}

// Backup is the file's section with its defaults, and the age public keys to encrypt to.
type Backup struct {
	spec.Backup
	Recipients []string `json:"recipients"`
	// Site is from archive.SiteOf.
	Site string `json:"site"`
}

// Template is all that a pool's workers are built from.
type Template struct {
	// Hash changes with whatever outdates a scaled node. It is keyed, as anyone in the project can read it on a server.
	Hash string `json:"hash"`
	// Flavor, Zones, Labels and Taints are as in the file.
	Flavor       string            `json:"flavor"`
	Zones        []string          `json:"zones,omitempty"`
	Labels       map[string]string `json:"labels,omitempty"`
	Taints       []string          `json:"taints,omitempty"`
	Architecture string            `json:"architecture"`
	// CNI is the file's cni.name.
	CNI string `json:"cni"`

	Server infra.Template         `json:"server"`
	Config machineconfig.Template `json:"config"`
}

// dataKey names the format of a Secret's JSON.
const dataKey = "v1.json"

// Encode returns the Secret of that name for Settings or a Template.
func Encode[T Settings | Template](name string, value *T) (*corev1.Secret, error) {
	return encode(name, value)
}

func encode(name string, value any) (*corev1.Secret, error) {
	text, err := json.Marshal(value)
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: name}, Data: map[string][]byte{dataKey: text}}, err
}

// Decode reads a Secret from Encode.
func Decode[T Settings | Template](secret *corev1.Secret) (*T, error) {
	value := new(T)
	// The decoder's error is dropped, as it may quote a secret.
	if json.Unmarshal(secret.Data[dataKey], value) != nil {
		return nil, problem.New("the Secret %s/%s has no readable key %s", secret.Namespace, secret.Name, dataKey).
			Next("Run `up` with the plugin of the controller's release.")
	}
	return value, nil
}

// The keys of the StatusConfigMap.
const (
	// StatusApplied holds an Applied.
	StatusApplied = "applied"
	StatusBackup  = "backup"
	StatusRepair  = "repair"
)

// Applied says which Settings the controller works with.
type Applied struct {
	// Checksum is that of the Settings' Secret.
	Checksum string `json:"checksum"`
	// Version is the controller's.
	Version string `json:"version"`
	// Error says why it cannot work with them, as when the cloud refuses its login.
	Error string `json:"error,omitempty"`
}

// Checksum tells one version of a stored Secret from the next, and says nothing of its content.
func Checksum(secret *corev1.Secret) string {
	sum := sha256.Sum256(fmt.Append(nil, secret.UID, " ", secret.ResourceVersion))
	return hex.EncodeToString(sum[:8])
}

// ReadStatus returns one report of the StatusConfigMap, or nil if it has none.
func ReadStatus[T any](status *corev1.ConfigMap, key string) (*T, error) {
	if status == nil || status.Data[key] == "" {
		return nil, nil
	}
	report := new(T)
	if err := json.Unmarshal([]byte(status.Data[key]), report); err != nil {
		return nil, fmt.Errorf("the key %s of ConfigMap %s/%s: %w", key, Namespace, StatusConfigMap, err)
	}
	return report, nil
}
