//go:build linux

package reliability

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/etcd"
	"github.com/openstack-talos/openstack-talos/hack/lab/labtest"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/hack/lab/talos"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/internal/talos/backup"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

const snapshotFile = "etcd.snapshot"

func (w *world) flows(progress func(cluster.Event)) *ops.Cluster {
	c, err := ops.New(w.Spec(), w.Options(progress))
	w.Must(err)
	return c
}

func withHash(database []byte) []byte {
	sum := sha256.Sum256(database)
	return slices.Concat(database, sum[:])
}

// database is, for a lab without etcd, one in which an API server has published that authority.
func (w *world) database(authority []byte, edits ...func(*bolt.Tx) error) []byte {
	path := filepath.Join(w.TempDir(), "db")
	db, err := bolt.Open(path, 0o600, &bolt.Options{NoSync: true, NoFreelistSync: true, PageSize: 4096})
	w.Must(err)
	var file bytes.Buffer
	w.Must(errors.Join(db.Update(func(tx *bolt.Tx) error {
		for _, name := range []string{"key", "meta"} {
			_, err := tx.CreateBucket([]byte(name))
			w.Must(err)
		}
		for _, edit := range edits {
			w.Must(edit(tx))
		}
		return put(tx, 7, "/registry/configmaps/kube-system/extension-apiserver-authentication", authority)
	}), db.View(func(tx *bolt.Tx) error {
		_, err := tx.WriteTo(&file)
		return err
	}), db.Close()))
	return file.Bytes()
}

func put(tx *bolt.Tx, revision uint64, key string, value []byte) error {
	entry := protowire.AppendString([]byte{1<<3 | 2}, key)
	entry = protowire.AppendBytes(append(entry, 5<<3|2), value)
	return tx.Bucket([]byte("key")).Put(append(binary.BigEndian.AppendUint64(nil, revision), "_\x00\x00\x00\x00\x00\x00\x00\x00"...), entry)
}

// writtenBy makes a database that of one control plane with those versions.
func writtenBy(talos, etcd string) func(*bolt.Tx) error {
	return func(tx *bolt.Tx) error {
		node := fmt.Appendf(nil, `{"apiVersion":"v1","kind":"Node","metadata":{"labels":{"node-role.kubernetes.io/control-plane":""}},`+
			`"status":{"nodeInfo":{"osImage":"Talos (%s)","kubeletVersion":"v1.34.1"}}}`, talos)
		return errors.Join(put(tx, 3, "/registry/minions/old", node), tx.Bucket([]byte("meta")).Put([]byte("storageVersion"), []byte(etcd)))
	}
}

func localVolume(node string) []byte {
	return fmt.Appendf(nil, `{"apiVersion":"v1","kind":"PersistentVolume","metadata":{"name":"pv"},"spec":{"claimRef":{"namespace":"shop","name":"db"},`+
		`"accessModes":["ReadWriteOnce"],"capacity":{"storage":"1Gi"},"local":{"path":"/var/db"},`+
		`"nodeAffinity":{"required":{"nodeSelectorTerms":[{"matchExpressions":[{"key":"kubernetes.io/hostname","operator":"In","values":[%q]}]}]}}}}`, node)
}

func (w *world) authority() []byte {
	bundle, err := secrets.LoadBundle(w.Path("secrets.yaml"))
	w.Must(err)
	return bundle.Certs.K8sAggregator.Crt
}

func (w *world) keepSnapshot(file []byte) { w.Must(os.WriteFile(w.Path(snapshotFile), file, 0o600)) }

func (w *world) planes() simulator.Inventory {
	return slices.DeleteFunc(w.inventory().Only("server"), func(item simulator.Item) bool { return !strings.HasPrefix(item.Name, w.name+"-cp-") })
}

// disaster keeps a snapshot, then deletes and stops so many control planes.
func disaster(deleted, stopped int) flow {
	return func(ctx context.Context, w *world) error {
		w.keepSnapshot(withHash(w.database(w.authority())))
		return w.lose(ctx, deleted, stopped)
	}
}

func (w *world) lose(ctx context.Context, deleted, stopped int) error {
	h := w.as("lab")
	for i, server := range w.planes()[:deleted+stopped] {
		if i < deleted {
			h.do("DELETE", "servers/"+server.ID, "")
		} else {
			h.act(server.Name, "os-stop")
		}
	}
	return w.Sync(ctx)
}

// restoreWith ends once the task is done, if one is named.
func restoreWith(opts ops.RestoreOptions, until string) flow {
	return func(ctx context.Context, w *world) error {
		ctx, cancel := context.WithTimeout(ctx, runLimit)
		defer cancel()
		ctx, enough := context.WithCancelCause(ctx)
		defer enough(nil)
		reached := errors.New("far enough")
		file, err := os.ReadFile(w.Path(snapshotFile))
		w.Must(err)
		opts := opts
		opts.Snapshot, opts.Name = bytes.NewReader(file), snapshotFile
		if opts.Approve == nil {
			opts.Approve = func(*cluster.Plan) error { return nil }
		}
		_, err = w.flows(func(event cluster.Event) {
			if event.Task == until && event.Kind == "done" {
				enough(reached)
			}
		}).Restore(ctx, opts)
		if errors.Is(context.Cause(ctx), reached) {
			return nil
		}
		return err
	}
}

// etcdIsWhole is as far as a lab without Kubernetes lets a restore go.
const etcdIsWhole = "etcd members"

// restore gives up the control planes that are off.
func restore(ctx context.Context, w *world) error {
	return restoreWith(ops.RestoreOptions{DeleteLocalData: true}, etcdIsWhole)(ctx, w)
}

// mustBeRestored demands so many etcd clusters in all, of which the last came from a snapshot.
func (w *world) mustBeRestored(whole census, etcdClusters int) {
	w.Helper()
	if got := w.census(); !maps.Equal(got, whole) {
		w.Errorf("the project holds %v, want %v:\n%s", got, whole, w.inventory().Without("security_group_rule"))
	}
	if got := w.EtcdClusters(w.name); got != etcdClusters {
		w.Errorf("%d etcd clusters were started, want %d", got, etcdClusters)
	}
	w.find("security_group", "restore-on=")
	w.mustRefuse(upTo(cluster.Active), "is not finished", "etcd restore")
}

func TestSweepOfRestore(t *testing.T) {
	tier.E2E(t)
	heavy := tier.HeavyCases(t)
	t.Parallel()
	ways := map[string]func(*world, census){"down": thenDown, "restore": func(w *world, whole census) {
		w.run(restore)
		w.mustBeRestored(whole, 2)
	}}
	t.Run("one control plane runs", sweep{
		shape: "amphora", file: threePlanes, prepare: []flow{up, disaster(1, 1)}, flow: restore, ways: ways, sample: 4,
	}.test(heavy))
	t.Run("none is left", sweep{shape: "no-octavia", file: threePlanes, prepare: []flow{up, disaster(3, 0)}, flow: restore, ways: ways, sample: 2}.test(heavy))
	t.Run("a control plane is the endpoint", sweep{
		shape: "provider-network,no-octavia,zero-disk", file: threePlanes + "network: {existing: provider}\n",
		prepare: []flow{up, disaster(1, 2)}, flow: restore, ways: ways, sample: 2,
	}.test(heavy))
}

// The others join late here, so Talos would let a second one recover.
func TestAKilledRestoreRecoversOnce(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	w := newWorld(t, "ovn", threePlanes)
	w.run(up)
	whole, old, endpoint := w.census(), w.planes(), w.inventory().Only("floatingip", "loadbalancer")
	w.run(disaster(0, 2))
	w.Must(w.Fault("slow-join", "1h"))
	for _, at := range []stop{{write{"talos EtcdRecover", 1}, true}, {write{"talos Bootstrap", 1}, false}, {write{"talos Bootstrap", 1}, true}} {
		w.killAt(at, restore)
	}
	for _, at := range w.record(restoreWith(ops.RestoreOptions{}, "etcd")) {
		if strings.HasPrefix(at.call, "talos") {
			t.Errorf("%s was sent again", at.call)
		}
	}
	w.mustBeRestored(whole, 2)
	if now := w.inventory().Only("floatingip", "loadbalancer"); !slices.Equal(now, endpoint) {
		t.Errorf("the endpoint was\n%s\nand is\n%s", endpoint, now)
	}
	for _, server := range w.planes() {
		if slices.ContainsFunc(old, func(was simulator.Item) bool { return was.Name == server.Name }) {
			t.Errorf("%s is still there, or its name is used again", server.Name)
		}
	}
	if saved, _ := filepath.Glob(w.Path(".openstack-talos/demo/snapshots/before-restore-" + old[2].Name + "-*")); len(saved) != 1 {
		t.Errorf("of the last old member, these were saved: %v", saved)
	}
}

func TestARestoreOutlivesItsOwnMishaps(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	w := newWorld(t, "", threePlanes)
	w.run(up)
	whole := w.census()
	w.run(disaster(3, 0))

	// The first upload fails.
	var uploads atomic.Int32
	w.InterceptTalos(func(call talos.Call, next func() error) error {
		if call.Method == "EtcdRecover" && uploads.Add(1) == 1 {
			return errors.New("no space left on device")
		}
		return next()
	})
	w.MustFail(restore(w.Context(), w), "refused the snapshot", "no space left")
	// By the time that the second is whole, all have given up joining.
	w.outlastJoining()
	w.run(restore)
	w.mustBeRestored(whole, 2)

	// The member that recovered is lost, and the other two carry on.
	chosen := w.find("security_group", "restore-on=").text("tags")
	w.as("lab").do("DELETE", "servers/"+anyID.FindString(chosen[strings.Index(chosen, "restore-on="):]), "")
	w.Must(w.Sync(w.Context()))
	w.run(restore)
	w.mustBeRestored(whole, 2)

	// Another snapshot takes the place of this one only once the quorum is gone.
	w.keepSnapshot(withHash(w.database(append(w.authority(), "older"...))))
	w.mustRefuse(restore, "etcd has a quorum", "is not finished")
	w.Must(w.lose(w.Context(), 0, 3))
	w.run(restore)
	w.mustBeRestored(whole, 3)
}

// rebootOne stops all control planes, and starts the last again. Its etcd then answers nobody.
func (w *world) rebootOne() (survivor string) {
	planes := w.planes()
	survivor = planes[len(planes)-1].Name
	w.Must(w.lose(w.Context(), 0, len(planes)))
	w.as("lab").act(survivor, "os-start")
	w.Must(w.Sync(w.Context()))
	return survivor
}

func TestASurvivorThatHasRebootedIsSavedFromItsDisk(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	w := newWorld(t, "", threePlanes)
	w.run(up)
	whole, survivor := w.census(), w.rebootOne()
	mustBeSnapshot := func(path string) {
		t.Helper()
		file, err := os.ReadFile(path)
		w.Must(err)
		w.Must(etcd.CheckSnapshot(file, false))
	}
	_, err := w.flows(nil).Snapshot(w.Context(), ops.SnapshotOptions{Node: survivor, Path: w.Path("last.snapshot")})
	w.Must(err)
	mustBeSnapshot(w.Path("last.snapshot"))

	// The file to restore is a bare database, with room to grow at its end.
	w.keepSnapshot(append(w.database(w.authority()), make([]byte, 8192)...))
	for says, read := range map[string]error{"input/output error": errors.New("input/output error"), "it is empty": nil} {
		w.InterceptTalos(func(call talos.Call, next func() error) error {
			if call.Method == "Read" {
				return read
			}
			return next()
		})
		w.MustFail(restore(w.Context(), w), "could not be saved", says, "openstack server stop "+survivor)
		if left := w.planes(); len(left) != 3 {
			t.Fatalf("these are left:\n%s", left)
		}
	}
	w.InterceptTalos(nil)
	w.run(restore)
	w.mustBeRestored(whole, 2)
	saved, _ := filepath.Glob(w.Path(".openstack-talos/demo/snapshots/*"))
	if len(saved) != 1 || !strings.Contains(saved[0], "before-restore-"+survivor) {
		t.Fatalf("these were saved: %v", saved)
	}
	mustBeSnapshot(saved[0])
}

func TestARestoreFromTheDiskOfARealMember(t *testing.T) {
	tier.Heavy(t)
	w := inLab(t, labtest.Start(t, lab.Options{OwnMembers: true}), "demo", "controlPlane: {count: 3, flavor: m1.medium}\n")
	t.Parallel()
	w.run(upTo(cluster.Provisioned))
	early, last := w.saveSnapshot(), w.planes()[2].Name
	_, err := w.Kube().CoreV1().Secrets("default").Create(w.Context(),
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "last"}}, metav1.CreateOptions{})
	w.Must(err)
	w.Must(w.Kube().CoreV1().RESTClient().Post().Resource("persistentvolumes").SetHeader("Content-Type",
		"application/json").Body(localVolume(last)).Do(w.Context()).Error())
	time.Sleep(time.Second) // A member moves writes from its log to its database every tenth of that.
	_, err = w.flows(nil).Snapshot(w.Context(), ops.SnapshotOptions{Node: w.rebootOne(), Path: w.Path(snapshotFile)})
	w.Must(err)
	file, err := os.ReadFile(w.Path(snapshotFile))
	w.Must(err)
	database, err := backup.Open(snapshotFile, bytes.NewReader(file))
	w.Must(err)
	defer database.Close()
	if database.Talos != catalog.DefaultTalos || !strings.HasPrefix(database.Etcd, "3.") {
		t.Errorf("the snapshot is taken to be of Talos %q and etcd %q", database.Talos, database.Etcd)
	}

	// Only the member's own data tells of a local volume that is younger than the snapshot.
	w.Must(w.lose(w.Context(), 2, 0))
	w.keepSnapshot(early)
	w.MustFail(restoreWith(ops.RestoreOptions{}, "")(w.Context(), w), "no control plane was deleted", "pv (shop/db)")
	w.find("server", last)

	w.keepSnapshot(file)
	w.run(restoreWith(ops.RestoreOptions{DeleteLocalData: true}, ""))
	_, err = w.Kube().CoreV1().Secrets("default").Get(w.Context(), "last", metav1.GetOptions{})
	w.Must(err)
}

func TestARestoreGetsATalosWhoseEtcdReadsTheSnapshot(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	w := newWorld(t, "", onePlane)
	// Only a run that nothing else stops comes to ask.
	plans := restoreWith(ops.RestoreOptions{Secrets: w.Path("secrets.yaml"), Approve: func(plan *cluster.Plan) error {
		return errors.New("it plans " + plan.TalosVersion)
	}}, etcdIsWhole)
	const older = "talos: {version: v1.13.9}\n"
	for _, c := range []struct{ file, talos, etcd, says string }{
		{"", "v1.12.6", "3.6.0", "it plans v1.12.6"},
		{"", "v1.14.1", "3.7.0", "it plans v1.14.1"},
		{"", "v1.19.0", "3.9.0", "the snapshot is of etcd 3.9.0"},
		{older, "v1.12.6", "3.6.0", "it plans v1.13.9"},
		{older, "v1.14.1", "3.7.0", "Talos v1.13.9 with etcd 3.6, which cannot read it"},
		{"talos: {version: v1.13.9, patches: [{cluster: {etcd: {image: 'registry.k8s.io/etcd:v3.7.1'}}}]}\n", "v1.13.9", "3.7.0", "it plans v1.13.9"},
	} {
		w.edit(onePlane + c.file)
		w.keepSnapshot(withHash(w.database(w.authority(), writtenBy(c.talos, c.etcd))))
		w.mustRefuse(plans, c.says)
	}

	// The cloud's record holds, unless it lags behind an upgrade of etcd.
	w.edit(onePlane + older)
	w.run(up, disaster(1, 0))
	w.edit(onePlane)
	w.keepSnapshot(withHash(w.database(w.authority(), writtenBy("v1.12.6", "3.6.0"))))
	w.mustRefuse(plans, "it plans v1.13.9")
	w.keepSnapshot(withHash(w.database(w.authority(), writtenBy("v1.14.1", "3.7.0"))))
	w.mustRefuse(plans, "it plans v1.14.1")
}

func TestATalosconfigStandsInForTheStateFolderOfARestore(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	w := newWorld(t, "", threePlanes)
	w.run(up)
	whole := w.census()
	admin, err := os.ReadFile(w.Path(".openstack-talos/demo/talosconfig"))
	w.Must(errors.Join(err, os.WriteFile(w.Path("admin.talosconfig"), admin, 0o600)))
	w.run(disaster(2, 0))
	w.Must(os.RemoveAll(w.Path(".openstack-talos")))

	w.mustRefuse(restore, "--talosconfig")
	withIt := restoreWith(ops.RestoreOptions{Talosconfig: w.Path("admin.talosconfig")}, etcdIsWhole)
	// By now the control plane that gave the secrets is gone.
	w.killAt(stop{write{"talos EtcdRecover", 1}, false}, withIt)
	w.run(withIt)
	w.mustBeRestored(whole, 2)
	rebuilt, err := secrets.LoadBundle(w.Path(".openstack-talos/demo/secrets.yaml"))
	w.Must(err)
	if !bytes.Equal(rebuilt.Certs.K8sAggregator.Crt, w.authority()) {
		t.Error("the rebuilt folder holds other secrets")
	}
}

func TestRestoreRefusesBeforeAnyChange(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	w := newWorld(t, "", threePlanes)
	w.run(up, disaster(0, 1))
	w.mustRefuse(restore, "etcd has a quorum", "node replace")
	planes := w.planes()

	// One is off and one has no leader, but nothing tells what the third does.
	w.Must(w.Fault("node-hung", planes[1].Name))
	w.Must(w.Sync(w.Context()))
	w.mustRefuse(restore, planes[1].Name+" may be running", "openstack server stop")
	w.ClearFaults()
	w.as("lab").act(planes[1].Name, "os-stop")
	w.Must(w.Sync(w.Context()))

	sound := w.database(w.authority())
	flipped, torn := withHash(sound), slices.Clone(sound)
	flipped[len(flipped)/2] ^= 1
	copy(torn[2*4096:], bytes.Repeat([]byte{0xff}, len(torn)))
	stranger, err := age.GenerateX25519Identity()
	w.Must(err)
	var sealed bytes.Buffer
	sealer, err := age.Encrypt(&sealed, stranger.Recipient())
	w.Must(err)
	_, err = sealer.Write(withHash(sound))
	w.Must(errors.Join(err, sealer.Close()))
	for _, bad := range []struct {
		file []byte
		says string
	}{
		{nil, "is damaged"}, {flipped, "checksum"}, {withHash(sound)[:len(sound)+31], "checksum"},
		{sound[:4096], "is damaged"}, {sound[:len(sound)-4096], "cut short"}, {torn, "is damaged"},
		{withHash(torn), "is damaged"}, {withHash(make([]byte, 4096)), "is damaged"},
		{withHash(w.database(nil)), "holds no Kubernetes cluster"},
		{withHash(w.database(inLab(t, w.Lab, "other", onePlane).authority())), "another cluster"},
		{sealed.Bytes(), "none of your age identities"},
	} {
		w.keepSnapshot(bad.file)
		w.mustRefuse(restore, bad.says)
	}

	// No answer to the question gives up a disk that cannot be read, or a local volume.
	local := localVolume(planes[2].Name)
	w.keepSnapshot(withHash(w.database(w.authority(), func(tx *bolt.Tx) error { return put(tx, 2, "/registry/persistentvolumes/pv", local) })))
	w.mustRefuse(restoreWith(ops.RestoreOptions{}, etcdIsWhole), planes[0].Name+", which is SHUTOFF", planes[1].Name+", which is SHUTOFF",
		planes[2].Name+" destroys the local PersistentVolume pv (shop/db)", "--delete-local-data")
	w.keepSnapshot(withHash(w.database(w.authority(), func(tx *bolt.Tx) error {
		return put(tx, 2, "/registry/secrets/kube-system/sh.helm.release.v1.kube-ovn.v1", []byte("any"))
	})))
	w.mustRefuse(restore, "Kube-OVN", "build a new cluster")

	w.keepSnapshot(withHash(sound))
	w.mustRefuse(restoreWith(ops.RestoreOptions{Node: "10.9.9.9"}, etcdIsWhole), "--nodes")
	w.mustRefuse(restoreWith(ops.RestoreOptions{DeleteLocalData: true, Approve: func(plan *cluster.Plan) error {
		if goes := slices.DeleteFunc(plan.Changes, func(c cluster.Change) bool { return c.Kind != "control plane" }); len(goes) != 3 ||
			!strings.Contains(goes[2].Detail, "newer data") {
			t.Errorf("the question names these: %+v", goes)
		}
		return errors.New("not confirmed")
	}}, etcdIsWhole), "not confirmed")
	w.edit(strings.Replace(threePlanes, "m1.medium", "m1.gone", 1))
	w.mustRefuse(restore, "no flavor")
	w.edit(threePlanes)

	// Without a leader, only a member that is named gives a snapshot.
	_, err = w.flows(nil).Snapshot(w.Context(), ops.SnapshotOptions{})
	w.MustFail(err, "--nodes")
	_, err = w.flows(nil).Snapshot(w.Context(), ops.SnapshotOptions{Node: planes[2].Name})
	w.Must(err)

	// The quorum comes back while the question waits for its answer.
	err = restoreWith(ops.RestoreOptions{DeleteLocalData: true, Approve: func(*cluster.Plan) error {
		w.as("lab").act(planes[0].Name, "os-start")
		return w.Sync(w.Context())
	}}, etcdIsWhole)(w.Context(), w)
	w.MustFail(err, "etcd has a quorum")
	if len(w.planes()) != 3 {
		t.Errorf("these are left:\n%s", w.planes())
	}
	w.plan() // No record of a restore stands in the way.
}

// This has the writes that follow etcd's start, and the restore of a cluster of which the cloud holds nothing.
func TestAKilledRestoreWithKubernetes(t *testing.T) {
	tier.Heavy(t)
	w := inLab(t, labtest.Start(t, lab.Options{}), "demo", onePlane)
	t.Parallel()
	w.Environ["OS_CLOUD"] = "lab-password"
	w.run(upTo(cluster.Installed))
	_, err := w.Kube().CoreV1().Secrets("default").Create(w.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "early"}, StringData: map[string]string{"word": "remembered"},
	}, metav1.CreateOptions{})
	w.Must(err)
	_, err = w.flows(nil).Snapshot(w.Context(), ops.SnapshotOptions{Path: w.Path(snapshotFile)})
	w.Must(err)
	whole := w.census()
	mustRemember := func(etcdClusters int) {
		t.Helper()
		w.mustBeUp(whole, etcdClusters)
		w.run(upTo(cluster.Active)) // which selects the context
		secret, err := w.Kube().CoreV1().Secrets("default").Get(w.Context(), "early", metav1.GetOptions{})
		w.Must(err)
		if string(secret.Data["word"]) != "remembered" {
			t.Errorf("the Secret holds %q", secret.Data)
		}
	}

	w.Must(w.lose(w.Context(), 0, 1))
	all := restoreWith(ops.RestoreOptions{DeleteLocalData: true}, "")
	for _, at := range []stop{
		{write{"POST keystone /v3/users/ID/application_credentials", 1}, true},
		{write{"DELETE keystone /v3/users/ID/application_credentials/ID", 1}, true},
		{write{"PUT neutron /v2.0/security-groups/ID/tags", 1}, false},
	} {
		w.killAt(at, all)
	}
	w.run(all)
	mustRemember(2)

	var removal cluster.Removal
	w.run(downWith(cluster.DownOptions{}, &removal))
	w.mustRefuse(all, "--secrets")
	w.run(restoreWith(ops.RestoreOptions{Secrets: filepath.Join(removal.SecretsDir, "secrets.yaml")}, ""))
	mustRemember(3)
}

// The CCM is not the restore's to install, and its absence must not keep the restore from ending.
func TestARestoreOfAClusterThatWasOnlyProvisioned(t *testing.T) {
	tier.Heavy(t)
	w := inLab(t, labtest.Start(t, lab.Options{}), "demo", onePlane)
	t.Parallel()
	w.run(upTo(cluster.Provisioned))
	cloudName := w.cloudName()
	_, err := w.flows(nil).Snapshot(w.Context(), ops.SnapshotOptions{Path: w.Path(snapshotFile)})
	w.Must(errors.Join(err, w.lose(w.Context(), 1, 0)))
	later := w.as("lab").volume("claimed-later", cloudName)
	w.as("lab").volume("a neighbour's", cloudName+"0")
	file, err := os.ReadFile(w.Path(snapshotFile))
	w.Must(err)
	restored, err := w.flows(nil).Restore(w.Context(), ops.RestoreOptions{Snapshot: bytes.NewReader(file), Approve: func(*cluster.Plan) error { return nil }})
	w.Must(err)
	if len(restored.Orphans) != 1 || restored.Orphans[0].ID != later.id() {
		t.Errorf("the orphans are %+v, want the volume %s", restored.Orphans, later.id())
	}
	w.find("volume", "claimed-later")
	w.mustBeUp(w.census(), 2)
	nodes, err := w.Kube().CoreV1().Nodes().List(w.Context(), metav1.ListOptions{})
	w.Must(err)
	if len(nodes.Items) != 1 || nodes.Items[0].Name != w.planes()[0].Name || nodes.Items[0].Spec.ProviderID != "" {
		t.Errorf("the Nodes are %v", nodes.Items)
	}
}
