package restore

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	bolt "go.etcd.io/bbolt"
	"golang.org/x/crypto/nacl/secretbox"
	"google.golang.org/protobuf/encoding/protowire"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos/backup"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/testsecrets"
)

const ccmSet = `"apiVersion":"apps/v1","kind":"DaemonSet","spec":{"template":{"spec":{"containers":[{"image":"openstack-cloud-controller-manager"}]}}},`

// original is a cluster "demo" in another cloud than the test's, by etcd's keys.
func original() map[string]string {
	conf := base64.StdEncoding.EncodeToString([]byte("[Global]\nauth-url=https://there.test/v3\napplication-credential-id=a\napplication-credential-secret=b\n"))
	core := func(kind, rest string) string { return fmt.Sprintf(`"apiVersion":"v1","kind":%q,%s`, kind, rest) }
	return map[string]string{
		"minions/demo-cp-abcde":            core("Node", `"metadata":{}`),
		"namespaces/kube-system":           core("Namespace", `"metadata":{"name":"kube-system","uid":"theirs"}`),
		"secrets/kube-system/cloud-config": core("Secret", `"metadata":{"namespace":"kube-system"},"data":{"cloud.conf":"`+conf+`"}`),
		"secrets/tenants/login":            core("Secret", `"metadata":{"namespace":"tenants"},"data":{"any":"`+conf+`"}`),
		"secrets/shop/password":            core("Secret", `"data":{"word":"aGk="}`),

		"secrets/kube-system/sh.helm.release.v1.openstack-ccm.v1": core("Secret", `"metadata":{"labels":{"openstack-talos/managed":"true"}}`),

		"daemonsets/kube-system/ccm": ccmSet + `"metadata":{"annotations":{"meta.helm.sh/release-name":"openstack-ccm"}}`,
		"services/specs/shop/web": core("Service", `"metadata":{"uid":"theirs","annotations":{"loadbalancer.openstack.org/load-balancer-id":"theirs",`+
			`"loadbalancer.openstack.org/port-id":"theirs","note":"kept"}},"spec":{"type":"LoadBalancer","loadBalancerIP":"theirs"},`+
			`"status":{"loadBalancer":{"ingress":[{"ip":"theirs"}]}}`),
		"persistentvolumes/db":              core("PersistentVolume", `"spec":{"csi":{"driver":"cinder.csi.openstack.org","volumeHandle":"1234"}}`),
		"persistentvolumeclaims/shop/later": core("PersistentVolumeClaim", `"metadata":{"uid":"theirs"}`),
		"volumeattachments/csi-1":           `"kind":"VolumeAttachment"`,
	}
}

// snapshotOf writes each object twice, and encrypts Secrets as Talos has it done.
func snapshotOf(t *testing.T, bundle *secrets.Bundle, objects map[string]string) *backup.Database {
	key, err := base64.StdEncoding.DecodeString(bundle.Secrets.SecretboxEncryptionSecret)
	db, unopened := bolt.Open(filepath.Join(t.TempDir(), "db"), 0o600, &bolt.Options{NoSync: true})
	if err := errors.Join(err, unopened); err != nil {
		t.Fatal(err)
	}
	var file bytes.Buffer
	err = db.Update(func(tx *bolt.Tx) error {
		_, noMeta := tx.CreateBucket([]byte("meta"))
		keys, err := tx.CreateBucket([]byte("key"))
		for i, name := range slices.Repeat(slices.Sorted(maps.Keys(objects)), 2) {
			value := []byte("{" + objects[name] + "}")
			if strings.HasPrefix(name, "secrets/") {
				var nonce [24]byte
				value = secretbox.Seal(append([]byte("k8s:enc:secretbox:v1:key2:"), nonce[:]...), value, &nonce, (*[32]byte)(key))
			}
			entry := protowire.AppendBytes(append(protowire.AppendString([]byte{1<<3 | 2}, "/registry/"+name), 5<<3|2), value)
			err = errors.Join(err, keys.Put(append(binary.BigEndian.AppendUint64(nil, uint64(i+1)), "_\x00\x00\x00\x00\x00\x00\x00\x00"...), entry))
		}
		return errors.Join(err, noMeta)
	})
	save := func(tx *bolt.Tx) error {
		_, err := tx.WriteTo(&file)
		return err
	}
	err = errors.Join(err, db.View(save), db.Close())
	database, unread := backup.Open("db", &file)
	if err := errors.Join(err, unread); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(database.Close)
	return database
}

// uploaded returns what a restore under that name would send to the control plane.
func uploaded(t *testing.T, name string, stored map[string]string) (*backup.Objects, error) {
	bundle := testsecrets.New()
	database := snapshotOf(t, bundle, stored)
	session := &openstack.Session{Credentials: &clouds.Cloud{AuthURL: "https://here.test/v3"}}
	observed := &infra.Observed{Project: infra.Project{Session: session}}
	d := &Decision{Restore: &Restore{database: database}, file: &spec.Cluster{Name: name}, secrets: bundle, observed: observed}
	objects, err := database.Objects(bundle)
	if err != nil {
		t.Fatal(err)
	}
	separation, err := d.separate(t.Context(), objects)
	if err != nil {
		return nil, err
	}
	d.objects, d.separation = objects, separation
	if err := d.Save(); err != nil {
		t.Fatal(err)
	}
	sent, err := backup.Open("sent", database.Reader())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(sent.Close)
	return sent.Objects(bundle)
}

func TestACopyStartsWithNothingThatLeadsToTheOriginal(t *testing.T) {
	objects, err := uploaded(t, "drill", original())
	if err != nil {
		t.Fatal(err)
	}
	want := "[minions/demo-cp-abcde namespaces/kube-system persistentvolumeclaims/shop/later persistentvolumes/db secrets/shop/password services/specs/shop/web]"
	if got := fmt.Sprint(objects.Keys("")); got != want {
		t.Errorf("it holds %s", got)
	}
	left := fmt.Sprint(backup.List[corev1.Service](objects, "services/"), backup.List[corev1.Namespace](objects, "namespaces/"),
		backup.List[corev1.PersistentVolumeClaim](objects, "persistentvolumeclaims/"), backup.List[corev1.PersistentVolume](objects, "persistentvolumes/"))
	if len(objects.Unread) > 0 || strings.Contains(left, "theirs") ||
		!strings.Contains(left, "note:kept") || !strings.Contains(left, "VolumeHandle:original-1234") {
		t.Errorf("unread: %v; read: %s", objects.Unread, left)
	}
}

func TestUnderItsOwnNameAClusterLosesOnlyTheLoginThatLeadsElsewhere(t *testing.T) {
	objects, err := uploaded(t, "demo", original())
	if err != nil {
		t.Fatal(err)
	}
	want := original()
	delete(want, cloudSecretKey)
	if got := objects.Keys(""); !slices.Equal(got, slices.Sorted(maps.Keys(want))) {
		t.Errorf("it holds %s", got)
	}
	if volume := backup.List[corev1.PersistentVolume](objects, "persistentvolumes/")["persistentvolumes/db"]; volume.Spec.CSI.VolumeHandle != "1234" {
		t.Errorf("its volume is %s", volume.Spec.CSI.VolumeHandle)
	}
}

func TestACopyThatCannotBeCutOffIsRefused(t *testing.T) {
	for _, each := range []struct{ key, object, says string }{
		{"daemonsets/kube-system/ccm", ccmSet + `"metadata":{}`, "another tool manages its CCM"},
		{"daemonsets/kube-system/ccm", ccmSet + `"metadata":{"labels":{"helm.toolkit.fluxcd.io/name":"ccm"},` +
			`"annotations":{"meta.helm.sh/release-name":"openstack-ccm"}}`, "another tool"},
		{"services/specs/shop/web", "garbled", "cannot be read: services/specs/shop/web"},
	} {
		stored := original()
		stored[each.key] = each.object
		if _, err := uploaded(t, "drill", stored); err == nil || !strings.Contains(err.Error(), each.says) {
			t.Errorf("with %s: %v", each.object, err)
		}
	}
}

func TestACopyReachesNoStorageOfTheOriginal(t *testing.T) {
	stored := original()
	remote := map[string]string{
		"manila": `"csi":{"driver":"nfs.manila.csi.openstack.org","volumeHandle":"share","volumeAttributes":{"shareID":"theirs"}}`,
		"nfs":    `"nfs":{"server":"theirs","path":"/"}`,
		"rbd":    `"rbd":{"monitors":["theirs"],"image":"a"}`,
		"iscsi":  `"iscsi":{"targetPortal":"theirs","iqn":"a","lun":0}`,
	}
	for name, source := range map[string]string{"local": `"local":{"path":"/a"}`, "host": `"hostPath":{"path":"/a"}`} {
		stored["persistentvolumes/"+name] = `"apiVersion":"v1","kind":"PersistentVolume","spec":{` + source + `}`
	}
	for name, source := range remote {
		stored["persistentvolumes/"+name] = `"apiVersion":"v1","kind":"PersistentVolume","spec":{"persistentVolumeReclaimPolicy":"Delete",` + source + `},` +
			`"metadata":{"name":"` + name + `","annotations":{"pv.kubernetes.io/provisioned-by":"a"},"finalizers":["kubernetes.io/pv-protection","external-attacher/a"]}`
	}
	pod := `"spec":{"volumes":[{"name":"a",` + remote["nfs"] + `},{"name":"b","configMap":{"name":"b"}}]}`
	template := `"spec":{"template":{` + pod + `}}`
	stored["pods/shop/a"] = `"apiVersion":"v1","kind":"Pod",` + pod
	stored["deployments/shop/a"] = `"apiVersion":"apps/v1","kind":"Deployment",` + template
	stored["statefulsets/shop/a"] = `"apiVersion":"apps/v1","kind":"StatefulSet","metadata":{"uid":"set"},` + template
	stored["controllerrevisions/shop/a-1"] = `"apiVersion":"apps/v1","kind":"ControllerRevision","metadata":{"ownerReferences":[{"uid":"set","controller":true}]}`
	stored["cronjobs/shop/a"] = `"apiVersion":"batch/v1","kind":"CronJob","spec":{"jobTemplate":{` + template + `}}`

	objects, err := uploaded(t, "drill", stored)
	if err != nil {
		t.Fatal(err)
	}
	volumes := backup.List[corev1.PersistentVolume](objects, "persistentvolumes/")
	for name := range remote {
		volume := volumes["persistentvolumes/"+name]
		source := volume.Spec.CSI
		if source == nil || source.Driver != noDriver || volume.Spec.PersistentVolumeSource != (corev1.PersistentVolumeSource{CSI: source}) ||
			!strings.Contains(source.VolumeAttributes["original"], "theirs") {
			t.Errorf("%s leads to %v", name, volume.Spec.PersistentVolumeSource)
		}
		if volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain || len(volume.Annotations) > 0 || len(volume.Finalizers) != 1 {
			t.Errorf("%s is still its provisioner's: %v", name, volume)
		}
	}
	if volumes["persistentvolumes/local"].Spec.Local == nil || volumes["persistentvolumes/host"].Spec.HostPath == nil {
		t.Error("a volume on a node was changed")
	}
	for _, pod := range []corev1.PodSpec{
		backup.List[corev1.Pod](objects, "pods/")["pods/shop/a"].Spec,
		backup.List[appsv1.Deployment](objects, "deployments/")["deployments/shop/a"].Spec.Template.Spec,
		backup.List[appsv1.StatefulSet](objects, "statefulsets/")["statefulsets/shop/a"].Spec.Template.Spec,
		backup.List[batchv1.CronJob](objects, "cronjobs/")["cronjobs/shop/a"].Spec.JobTemplate.Spec.Template.Spec,
	} {
		if v := pod.Volumes; v[0].NFS != nil || v[0].CSI == nil || v[0].CSI.Driver != noDriver || v[1].ConfigMap == nil {
			t.Errorf("a pod has %v", v)
		}
	}
	if left := objects.Keys("controllerrevisions/"); len(left) > 0 {
		t.Errorf("pods can be made from %s", left)
	}

	// Under its own name it may be the only cluster that is left, and needs its data.
	if objects, err = uploaded(t, "demo", stored); err != nil {
		t.Fatal(err)
	}
	text := separation{shared: sharedVolumes(objects)}.describe()
	if !strings.Contains(text, "the volumes "+problem.List([]string{"iscsi", "manila", "nfs", "rbd"})) {
		t.Errorf("the plan says %q", text)
	}
}

func TestACopyHoldsNoLoginToOpenStack(t *testing.T) {
	for _, each := range []struct {
		key, text string
		stays     bool
	}{
		{"clouds.yaml", "clouds: {a: {profile: ovh, auth: {username: a, password: b}}}", false},
		{"config", `{"clouds": {"a": {"auth": {"auth_url": "https://a", "password": "b", "user_domain_name": "c"}}}}`, false},
		{"os-authURL", "https://a", false},
		{"OS_PASSWORD", "b", false},
		{"openrc", "export OS_AUTH_URL=https://a", false},
		{"applicationCredentialSecret", "b", false},
		{"grafana.ini", "auth_url = https://a\ntenant_id = b", true},
		{"chaos-password", "b", true},
	} {
		stored := original()
		stored["secrets/shop/a"] = fmt.Sprintf(`"apiVersion":"v1","kind":"Secret","data":{%q:%q}`, each.key, base64.StdEncoding.EncodeToString([]byte(each.text)))
		objects, err := uploaded(t, "drill", stored)
		if err != nil {
			t.Fatal(err)
		}
		if stays := len(objects.Keys("secrets/shop/a")) > 0; stays != each.stays {
			t.Errorf("%s: it stays: %t", each.key, stays)
		}
	}
}
