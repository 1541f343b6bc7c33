//go:build linux

package controller

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/archive"
	"github.com/openstack-talos/openstack-talos/internal/store/bucket"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// snapshotTo writes a ConfigMap, takes a snapshot that holds it, and returns the object's URL.
func (r *rig) snapshotTo(url, configMap string) string {
	r.Helper()
	mark := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: configMap, Labels: map[string]string{"mark": "true"}}}
	must.Get(r.kube.CoreV1().ConfigMaps("default").Create(r.Context(), mark, metav1.CreateOptions{}))(r.T)
	var taken struct {
		Path      string
		Encrypted bool
	}
	r.Must(json.Unmarshal([]byte(r.Stdout(testenv.TalosctlPlugin, "etcd", "snapshot", url, "-o", "json")), &taken))
	if !strings.HasPrefix(taken.Path, url) || !taken.Encrypted {
		r.Fatalf("a snapshot to %s gave %+v", url, taken)
	}
	return taken.Path
}

// wantSnapshotMarks demands that the cluster has these of snapshotTo's ConfigMaps.
func (r *rig) wantSnapshotMarks(want ...string) {
	r.Helper()
	r.connect()
	var got []string
	for _, found := range must.Get(r.kube.CoreV1().ConfigMaps("default").List(r.Context(), metav1.ListOptions{LabelSelector: "mark"}))(r.T).Items {
		got = append(got, found.Name)
	}
	if !slices.Equal(got, want) {
		r.Errorf("the cluster has the ConfigMaps %q, want %q", got, want)
	}
}

func TestSnapshotAndRestoreByURL(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	const swift, s3 = "swift://snapshots/100%/ü", "s3://snapshots/shared"
	r := emptyRig(t, lab.Options{S3: true}, "workers: []")
	r.up()
	store := must.Get(must.Get(cluster.NewTarget(r.Spec(), r.Options(nil)))(t).Bucket(t.Context(), swift))(t)
	t.Cleanup(func() {
		for _, object := range must.Get(store.List(context.Background()))(t) {
			must.Succeed(t, store.Delete(context.Background(), object.Name))
		}
	})
	r.snapshotTo(swift, "a")
	newest := r.snapshotTo(swift+"/", "b")
	named := r.snapshotTo(swift+"/named.snapshot.age", "c")
	inS3 := r.snapshotTo(s3, "d")
	content := must.Get(io.ReadAll(must.Get(store.Get(t.Context(), path.Base(newest)))(t)))(t)
	// A restore names the snapshot that it has read before it finds that etcd has a quorum.
	const quorum = "etcd has a quorum"

	r.step("nothing is overwritten", func(r *rig) {
		r.wantInBackupText(r.exits(2, "etcd snapshot "+named), named+" exists")
		r.wantInBackupText(r.exits(2, "etcd snapshot "+strings.Replace(newest, "_manual", "", 1)), "would be thinned")
	})

	r.step("the secrets alone read a backup", func(r *rig) {
		r.WriteFile("latest", string(content))
		r.wantInBackupText(r.exits(1, "etcd restore ./latest --yes"), quorum)
		r.wantInBackupText(r.exits(1, "etcd restore "+named+" --yes"), named, quorum)
		r.wantInBackupText(r.exits(1, "etcd restore "+s3+" --yes --state-dir lost --secrets secrets.yaml"), inS3, quorum)
		r.wantInBackupText(r.exits(1, "etcd restore ./latest --yes --state-dir lost"), "is encrypted", "its cluster's secrets")
		r.wantInBackupText(r.exits(2, "etcd restore "+swift+"/typo.age --yes"), "no such object")
		r.wantInBackupText(r.exits(1, "etcd restore s3://typo --yes"), "s3://typo/: there is no backup")
	})

	r.step("a damaged backup names the one before", func(r *rig) {
		last, _ := archive.Parse(bucket.Object{Name: path.Base(newest)})
		name := archive.Archive{Owner: last.Owner, Site: last.Site}.ScheduledName(last.Time.Add(time.Second))
		flipped := bytes.Clone(content)
		flipped[len(flipped)/2] ^= 1
		plain := r.Stdout(testenv.TalosctlPlugin, "etcd", "snapshot", "-")
		for _, damaged := range [][]byte{flipped, content[:len(content)-1], content[:100], nil, []byte(plain)} {
			r.Must(store.Put(r.Context(), name, bytes.NewReader(damaged), int64(len(damaged))))
			r.wantInBackupText(r.exits(1, "etcd restore "+swift+" --yes"), "error: "+store.URL(name), "give its URL: "+newest, "Nothing was changed")
		}
		r.Must(store.Delete(r.Context(), name))
		if r.Simulator == nil {
			return
		}
		defer r.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
			if call.Method == http.MethodGet && strings.HasSuffix(call.Path, last.Name) {
				return call.Fail(http.StatusForbidden, "Not now")
			}
			return proceed()
		})()
		if printed := r.exits(1, "etcd restore "+swift+" --yes"); !strings.Contains(printed, "Not now") || strings.Contains(printed, "damaged") {
			r.Errorf("a failed transfer is reported so:\n%s", printed)
		}
	})

	r.step("from Swift", func(r *rig) {
		for id := range r.holds("server", "cp") {
			r.Must(servers.Delete(r.Context(), r.cloud.Compute, id).Err)
		}
		r.Eventually("the control planes to go", func() string {
			if left := r.holds("server", "cp"); len(left) > 0 {
				return fmt.Sprint("there are ", left)
			}
			return ""
		})
		r.wantInBackupText(r.exits(2, "etcd restore "+swift), "from "+newest+", of ", " ago, with the checksum", "Pass --yes")
		r.wantInBackupText(r.run("etcd restore "+swift+" --yes -o json"), `"backup": "`+newest+`"`)
		r.wantSnapshotMarks("a", "b")
	})

	r.step("a drill from S3, once the cluster is gone", func(r *rig) {
		r.down()
		r.WriteCluster("drill", "controlPlane: {count: 1, flavor: m1.medium}\nworkers: []\n")
		r.wantInBackupText(r.run("etcd restore "+s3+" --yes --secrets secrets.yaml"), inS3, "This is a copy")
		r.Environ["KUBECONFIG"] = r.Path(".openstack-talos/drill/kubeconfig")
		r.wantSnapshotMarks("a", "b", "c", "d")
		r.Environ["KUBECONFIG"] = r.Path("kubeconfig")
	})
}
