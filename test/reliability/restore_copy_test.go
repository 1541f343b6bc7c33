//go:build linux

package reliability

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	bolt "go.etcd.io/bbolt"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/labtest"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func (w *world) claim(name string) {
	_, err := w.Kube().CoreV1().PersistentVolumeClaims("default").Create(w.Context(), &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: quantity.MustParse("1Gi")}},
		},
	}, metav1.CreateOptions{})
	w.Must(err)
}

// mount runs a pod on the claim, and returns its volume's ID and its node.
func (w *world) mount(claim string) (volumeID, node string) {
	core := w.Kube().CoreV1()
	pod, err := core.Pods("default").Create(w.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: claim}, Spec: corev1.PodSpec{
		Containers: []corev1.Container{
			{Name: "db", Image: verify.BackendImage, Args: []string{"porter"}, VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}},
		},
		Volumes: []corev1.Volume{
			{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}},
		},
	}}, metav1.CreateOptions{})
	w.Must(err)
	w.until("the pod "+claim, func() bool {
		pod, err = core.Pods("default").Get(w.Context(), claim, metav1.GetOptions{})
		w.Must(err)
		return pod.Status.Phase == corev1.PodRunning
	})
	bound, err := core.PersistentVolumeClaims("default").Get(w.Context(), claim, metav1.GetOptions{})
	w.Must(err)
	volume, err := core.PersistentVolumes().Get(w.Context(), bound.Spec.VolumeName, metav1.GetOptions{})
	w.Must(err)
	return volume.Spec.CSI.VolumeHandle, pod.Spec.NodeName
}

func (w *world) saveSnapshot() []byte {
	_, err := w.flows(nil).Snapshot(w.Context(), ops.SnapshotOptions{Path: w.Path(snapshotFile)})
	file, unread := os.ReadFile(w.Path(snapshotFile))
	w.Must(errors.Join(err, unread))
	return file
}

func TestARestoreKeepsOnlyALoginToItsOwnProject(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", onePlane)
	keystone := w.as("lab").Identity.Endpoint
	plans := restoreWith(ops.RestoreOptions{Secrets: w.Path("secrets.yaml"), Approve: func(plan *cluster.Plan) error {
		return fmt.Errorf("removed: %t", strings.Contains(fmt.Sprint(plan.Changes), "without the cloud login in kube-system/other-ccm"))
	}}, etcdIsWhole)
	for _, c := range []struct{ project, password, more, says string }{
		{"lab", "lab-password", "", "removed: false"},
		{"admin", "lab-password", "", "removed: true"},
		{"lab", "outdated", "", "removed: true"},
		{"lab", "lab-password", "region=Elsewhere", "removed: true"},
	} {
		conf := fmt.Sprintf("[Global]\nauth-url=%s\ndomain-name=Default\nusername=%s\ntenant-name=%[2]s\npassword=%s\n%s\n", keystone, c.project, c.password, c.more)
		secret, err := json.Marshal(corev1.Secret{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
			ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system"}, Data: map[string][]byte{"config": []byte(conf)},
		})
		w.Must(err)
		w.keepSnapshot(withHash(w.database(w.authority(), func(tx *bolt.Tx) error {
			return errors.Join(put(tx, 2, "/registry/minions/demo-cp-abcde", []byte("{}")), put(tx, 3, "/registry/secrets/kube-system/other-ccm", secret))
		})))
		w.mustRefuse(plans, c.says)
	}
}

func TestADrillHasOneDiscoveryKeyOfItsOwnOnEveryMachine(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "", onePlane)
	keyIn := func(path string) string {
		bundle, err := secrets.LoadBundle(path)
		w.Must(err)
		return bundle.Cluster.Secret
	}
	original := keyIn(w.Path("secrets.yaml"))
	resume := restoreWith(ops.RestoreOptions{Secrets: w.Path("secrets.yaml")}, etcdIsWhole)
	w.run(up, disaster(1, 0))
	w.Must(os.RemoveAll(w.Path(".openstack-talos")))
	w.run(resume)
	if keyIn(w.Path(".openstack-talos/demo/secrets.yaml")) != original {
		t.Error("a cluster that was restored in place lost its key")
	}

	drill := inLab(t, w.Lab, "drill", onePlane)
	drill.keepSnapshot(withHash(w.database(w.authority())))
	keys := map[string]bool{}
	takeFolder := func() {
		keys[keyIn(drill.Path(".openstack-talos/drill/secrets.yaml"))] = true
		w.Must(errors.Join(os.Rename(drill.Path(".openstack-talos/drill/secrets.yaml"), drill.Path("own.yaml")), os.RemoveAll(drill.Path(".openstack-talos"))))
	}
	// Before the cloud has a record of the key, and once a server has it.
	for _, at := range []string{"POST neutron /v2.0/ports", "talos EtcdRecover"} {
		drill.killAt(stop{write{at, 1}, false}, resume)
		takeFolder()
	}
	drill.run(restoreWith(ops.RestoreOptions{Secrets: drill.Path("own.yaml")}, etcdIsWhole))
	takeFolder()
	if len(keys) != 1 || keys[original] {
		t.Errorf("the copy had %d keys, the original's among them: %t", len(keys), keys[original])
	}
}

// OVN, because there the CCM makes security groups too.
func TestADrillLeavesTheOriginalAlone(t *testing.T) {
	tier.Heavy(t)
	w := inLab(t, labtest.Start(t, lab.Options{Shape: "ovn"}), "demo", onePlane)
	t.Parallel()
	w.Environ["OS_CLOUD"] = "lab-password"
	w.run(upTo(cluster.Installed))
	w.expose("web", nil)
	w.claim("db")
	w.claim("later")
	w.mount("db")
	address, file := w.addressOf("web"), w.saveSnapshot()
	later, _ := w.mount("later")
	w.settle()
	before := w.inventory()
	contexts, err := os.ReadFile(w.Path("kubeconfig"))
	w.Must(err)

	// The copy shares the user's files, and has a context of its own there.
	drill := inLab(t, w.Lab, "drill", onePlane+"workers: [{name: general, count: 1, flavor: m1.medium}]\n")
	drill.Environ["OS_CLOUD"] = w.Environ["OS_CLOUD"]
	w.Must(os.Symlink(w.Path("kubeconfig"), drill.Path("kubeconfig")))
	drill.keepSnapshot(file)
	w.Simulator.ResetCalls()
	drill.run(restoreWith(ops.RestoreOptions{Secrets: w.Path("secrets.yaml")}, ""))
	if changes, err := drill.Open(nil).Up(w.Context(), cluster.UpOptions{Until: cluster.Installed}); err != nil || len(changes.Changes) > 0 {
		t.Fatalf("up after the restore gave %+v, %v", changes, err)
	}
	if own, _ := drill.mount("later"); own == later || drill.addressOf("web").id() == address.id() {
		t.Error("the copy has the original's volume or address")
	}

	// What is deleted in the copy is the copy's own.
	core, now := drill.Kube().CoreV1(), metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}
	w.Must(errors.Join(core.Services("default").Delete(w.Context(), "web", now), core.Pods("default").DeleteCollection(w.Context(), now, metav1.ListOptions{}),
		core.PersistentVolumeClaims("default").DeleteCollection(w.Context(), now, metav1.ListOptions{})))
	w.until("the copy's Service and volumes to go", func() bool {
		volumes, err := core.PersistentVolumes().List(w.Context(), metav1.ListOptions{})
		w.Must(err)
		_, err = core.Services("default").Get(w.Context(), "web", metav1.GetOptions{})
		return len(volumes.Items) == 0 && apierrors.IsNotFound(err)
	})
	drill.run(downWith(cluster.DownOptions{DeleteVolumes: true, ReleaseFloatingIPs: true}, nil))
	w.mustHold(before)
	for _, call := range w.Simulator.Calls() {
		for _, item := range before.Only("loadbalancer", "floatingip", "volume", "security_group") {
			if call.IsWrite() && call.Status < 400 && (strings.Contains(call.Path, item.ID) || bytes.Contains(call.Body, []byte(item.ID))) {
				t.Errorf("%s %s wrote to the original's %s %s", call.Method, call.Path, item.Kind, item.Name)
			}
		}
	}
	after, err := os.ReadFile(w.Path("kubeconfig"))
	w.Must(err)
	if !bytes.Equal(after, bytes.Replace(contexts, []byte("current-context: admin@demo"), []byte(`current-context: ""`), 1)) {
		t.Error("the original's context was changed")
	}
}

func TestARestoreCatchesUpWithTheCloud(t *testing.T) {
	tier.Heavy(t)
	w := inLab(t, labtest.Start(t, lab.Options{}), "demo", onePlane+"workers: [{name: general, count: 2, flavor: m1.medium}]\n")
	t.Parallel()
	w.Environ["OS_CLOUD"] = "lab-password"
	w.run(upTo(cluster.Installed))
	w.expose("web", nil)
	w.claim("db")
	volume, home := w.mount("db")
	w.addressOf("web")
	attachments := w.Kube().StorageV1().VolumeAttachments()
	_, err := attachments.Create(w.Context(),
		&storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{Name: "on-the-plane"}, Spec: storagev1.VolumeAttachmentSpec{
			Attacher: "other.example", NodeName: w.planes()[0].Name, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new("other")},
		}}, metav1.CreateOptions{})
	w.Must(err)
	w.saveSnapshot()

	// Since the snapshot the volume has moved to the other worker, and the load balancer was deleted.
	w.Must(w.lose(w.Context(), 1, 0))
	h, homeID := w.as("lab"), w.find("server", home).id()
	h.do("DELETE", "servers/"+homeID+"/os-volume_attachments/"+volume, "")
	attachedTo := func(serverID string) bool {
		return strings.Contains(h.do("GET", "volumes/"+volume, "").text("attachments"), serverID)
	}
	w.until("the volume to be detached", func() bool { return w.find("volume", "pvc-").text("status") == "available" })
	for _, server := range w.inventory().Only("server") {
		if server.ID != homeID {
			h.do("POST", "servers/"+server.ID+"/os-volume_attachments", `{"volumeAttachment": {"volumeId": %q}}`, volume)
			w.until("the volume to move", func() bool { return attachedTo(server.ID) })
		}
	}
	h.do("DELETE", "lbaas/loadbalancers/"+w.find("loadbalancer", "kube_service_").id()+"?cascade=true", "")

	w.run(restoreWith(ops.RestoreOptions{}, ""))
	if _, err := attachments.Get(w.Context(), "on-the-plane", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("the old control plane's VolumeAttachment is left: %v", err)
	}
	w.until("the volume to come back", func() bool { return attachedTo(homeID) })
	w.until("a new load balancer", func() bool { return len(w.inventory().Only("loadbalancer")) == 2 })
}
