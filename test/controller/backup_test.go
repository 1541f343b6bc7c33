//go:build linux

package controller

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/attributestags"
	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/archive"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// farSchedule is yearly, and not due for months, so that every backup of a test has another cause.
func farSchedule() string {
	return fmt.Sprintf("0 0 1 %d *", time.Now().AddDate(0, 6, 0).Month())
}

func yearsAgo(years int) time.Time { return time.Now().AddDate(-years, 0, 0) }

// backupStatus runs `status`, and demands an exit code.
func (r *rig) backupStatus(code int) api.Status {
	r.Helper()
	var status api.Status
	stdout, _ := r.Exits(code, testenv.KubectlPlugin, "status", "-o", "json")
	r.Must(json.Unmarshal([]byte(stdout), &status))
	if status.Backup == nil {
		r.Fatalf("the status has no backup: %s", stdout)
	}
	return status
}

// backupArchive opens the file's store with the user's login.
func (r *rig) backupArchive(clusterID string) archive.Archive {
	r.Helper()
	target := must.Get(cluster.NewTarget(r.Spec(), r.Options(nil)))(r.T)
	store := must.Get(target.Bucket(r.Context(), target.Spec.Backup.To))(r.T)
	session := must.Get(target.Session(r.Context()))(r.T)
	return archive.Archive{Store: store, Owner: owner.ID{Name: clusterName, ClusterID: clusterID}, Site: archive.SiteOf(session.ProjectID, session.Region)}
}

func (r *rig) backupNames(a archive.Archive) []string {
	r.Helper()
	return xslices.Map(must.Get(archive.List(r.Context(), a.Store))(r.T), func(b archive.Backup) string { return b.Name })
}

func (r *rig) backupReport() controllerconfig.BackupReport {
	r.Helper()
	report := must.Get(controllerconfig.ReadBackupReport(r.Context(), r.kube))(r.T)
	if report == nil {
		return controllerconfig.BackupReport{}
	}
	return *report
}

// ageBackup gives the only backup the name of one that is long overdue, and returns that name.
func (r *rig) ageBackup(a archive.Archive) string {
	r.Helper()
	own := must.Get(a.List(r.Context()))(r.T)
	if len(own) != 1 {
		r.Fatalf("got the backups %v, want one", own)
	}
	content := must.Get(io.ReadAll(must.Get(a.Store.Get(r.Context(), own[0].Name))(r.T)))(r.T)
	if !bytes.HasPrefix(content, []byte("age-encryption.org/")) {
		r.Fatal("the backup is not encrypted")
	}
	aged := a.ScheduledName(yearsAgo(2))
	r.Must(a.Store.Put(r.Context(), aged, bytes.NewReader(content), int64(len(content))))
	r.Must(a.Store.Delete(r.Context(), own[0].Name))
	return aged
}

func (r *rig) awaitBackups(a archive.Archive, count int) {
	r.Helper()
	r.Eventually(fmt.Sprint(count, " backups"), func() string {
		if own := must.Get(a.List(r.Context()))(r.T); len(own) != count {
			return fmt.Sprintf("there are %d, and the controller reports %+v", len(own), r.backupReport())
		}
		return ""
	})
}

func (r *rig) wantInBackupText(text string, words ...string) {
	r.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			r.Errorf("want %q in:\n%s", word, text)
		}
	}
}

func TestRestoreLatest(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	r := newRig(t, "workers: []")
	kept := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "kept"}, Data: map[string]string{"written": "before the backup"}}
	must.Get(r.kube.CoreV1().ConfigMaps("default").Create(t.Context(), kept, metav1.CreateOptions{}))(t)
	r.edit(fmt.Sprintf("backup: {schedule: %q, to: swift://backups/restore}", farSchedule()))
	r.up()
	backups := r.backupArchive(r.backupStatus(0).ID)
	t.Cleanup(func() {
		for _, b := range must.Get(backups.List(context.Background()))(t) {
			must.Succeed(t, backups.Store.Delete(context.Background(), b.Name))
		}
	})

	for id := range r.holds("server", "cp") {
		r.Must(servers.Delete(t.Context(), r.cloud.Compute, id).Err)
	}
	r.Eventually("the control planes to go", func() string {
		if left := r.holds("server", "cp"); len(left) > 0 || len(r.Controller.PIDs()) > 0 {
			return fmt.Sprint("there are ", left)
		}
		return ""
	})
	aged := r.ageBackup(backups)
	if status := r.backupStatus(1); status.State != api.StateUnreachable || status.Backup.URL != backups.Store.URL(aged) {
		t.Errorf("a dead cluster is %s, with the backup %+v", status.State, status.Backup)
	}

	r.run("etcd restore latest --yes")
	r.connect()
	found := must.Get(r.kube.CoreV1().ConfigMaps("default").Get(t.Context(), kept.Name, metav1.GetOptions{}))(t)
	if found.Data["written"] != kept.Data["written"] {
		t.Errorf("the ConfigMap came back as %v", found.Data)
	}
	// The controller makes up for the backup that it has missed.
	r.awaitBackups(backups, 2)
	r.backupStatus(0)
	// The status of a DaemonSet may still count the departed Node.
	r.Eventually("an empty plan", func() string {
		if code, stdout, stderr := r.Try(testenv.KubectlPlugin, "plan", "--exit-code"); code != 0 {
			return stdout + stderr
		}
		return ""
	})

	r.down()
	r.prints(1, "up --yes --secrets secrets.yaml", "has left backups", "etcd restore latest")
}

// readOnlyS3 returns an endpoint that passes only reads on to another.
func readOnlyS3(t *testing.T, endpoint string) string {
	proxy := httputil.NewSingleHostReverseProxy(must.Value(url.Parse(endpoint)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Method != http.MethodGet && request.Method != http.MethodHead {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		proxy.ServeHTTP(w, request)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestBackupsToS3(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	r := emptyRig(t, lab.Options{S3: true}, "workers: []")
	use := func(endpoint, key string) {
		r.edit(fmt.Sprintf("backup: {schedule: %q, to: s3://backups/auto, keep: {last: 2}, s3: {endpoint: %q, accessKeyID: %q, secretAccessKey: %q}}",
			farSchedule(), endpoint, r.S3.AccessKeyID, key))
	}
	var backups archive.Archive
	var old, foreign []string

	r.step("a wrong key is refused before any write", func(r *rig) {
		use(r.S3.Endpoint, "not-the-key-of-this-store")
		r.wantInBackupText(r.exits(1, "up --yes --no-verify --secrets secrets.yaml"), "SignatureDoesNotMatch", "Nothing was changed")
	})

	r.step("a store that takes no writes fails up", func(r *rig) {
		use(readOnlyS3(t, r.S3.Endpoint), r.S3.SecretAccessKey)
		printed := r.exits(1, "up --yes --no-verify --secrets secrets.yaml")
		r.wantInBackupText(printed, "the controller cannot store a backup", "s3://backups/auto")
		if strings.Contains(printed+r.controllerLog(), r.S3.SecretAccessKey) {
			r.Error("the key is shown")
		}
		r.Environ["KUBECONFIG"] = r.Path(".openstack-talos/" + clusterName + "/kubeconfig")
		r.connect()
		r.Environ["KUBECONFIG"] = r.Path("kubeconfig")
		events := r.kube.CoreV1().Events(controllerconfig.Namespace)
		if len(must.Get(events.List(r.Context(), metav1.ListOptions{FieldSelector: "reason=BackupFailed"}))(r.T).Items) == 0 {
			r.Error("there is no event")
		}
	})

	r.step("overdue", func(r *rig) {
		use(r.S3.Endpoint, r.S3.SecretAccessKey)
		backups = r.backupArchive(r.backupStatus(1).ID)
		other := archive.Archive{Owner: owner.ID{Name: clusterName, ClusterID: "0123456789ab"}}
		old = []string{backups.ScheduledName(yearsAgo(2)), backups.ScheduledName(yearsAgo(3)), backups.ScheduledName(yearsAgo(4))}
		foreign = []string{backups.ManualName(yearsAgo(5)), other.ScheduledName(yearsAgo(6))}
		for _, name := range slices.Concat(old, foreign) {
			r.Must(backups.Store.Put(r.Context(), name, strings.NewReader("old"), 3))
		}
		r.wantInBackupText(r.exits(1, "status"), "OVERDUE: 2y", old[0])
		r.wantInBackupText(r.exits(1, "doctor"), "BackupOverdue", "the controller says: store s3://backups/auto")
	})

	var stored []string
	r.step("up applies the fix, and the new backup thins the old", func(r *rig) {
		r.up()
		status := r.backupStatus(0)
		stored = slices.Concat([]string{path.Base(status.Backup.URL), old[0]}, foreign)
		if got := r.backupNames(backups); !slices.Equal(got, stored) || status.State != api.StateRunning {
			r.Errorf("the cluster is %s (%s), and the store holds %q, want %q", status.State, status.Reason, got, stored)
		}
	})

	r.step("a restart takes none", func(r *rig) {
		last := fmt.Sprint("\nopenstack_talos_backup_last_timestamp_seconds ", float64(r.backupReport().Time.Unix()), "\n")
		r.Controller.Kill()
		must.Eventually(r.T, "the backup in the new process's metrics", r.Timeout, func(context.Context) error {
			reply, err := http.Get(r.Controller.MetricsURL())
			if err != nil {
				return err
			}
			defer reply.Body.Close()
			if text, _ := io.ReadAll(reply.Body); !strings.Contains(string(text), last) {
				return fmt.Errorf("they lack %q", last)
			}
			return nil
		})
		if got := r.backupNames(backups); !slices.Equal(got, stored) {
			r.Errorf("the store holds %q, want %q", got, stored)
		}
	})

	r.step("the namespace gets no other role of Talos", func(r *rig) {
		accounts := r.dynamic.Resource(schema.GroupVersionResource{Group: "talos.dev", Version: "v1alpha1", Resource: "serviceaccounts"})
		_, err := accounts.Namespace(controllerconfig.Namespace).
			Patch(r.Context(), controllerconfig.TalosSecret, types.MergePatchType, []byte(`{"spec": {"roles": ["os:admin"]}}`), metav1.PatchOptions{})
		r.MustFail(err, "only the role os:etcd:backup")
	})
}

func TestBackupsFollowTheScheduleButWaitForARestore(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	r := newRig(t, `backup: {schedule: "* * * * *", to: swift://backups/schedule, keep: {last: 100}}`)
	backups := r.backupArchive(r.backupStatus(0).ID)
	count := func() int { return len(must.Get(backups.List(t.Context()))(t)) }
	r.awaitBackups(backups, count()+1)

	var group string
	for _, line := range r.inventory() {
		if words := strings.Fields(line); words[len(words)-1] == clusterName+"-node" {
			group = words[1]
		}
	}
	const record = "restore-of=0123456789ab"
	r.Must(attributestags.Add(t.Context(), r.cloud.Network, "security-groups", group, record).ExtractErr())
	r.Eventually("a backup to be put off", func() string {
		if report := r.backupReport(); !strings.Contains(report.Error, "restore") {
			return fmt.Sprintf("the controller reports %+v", report)
		}
		return ""
	})
	before := count()
	if last := must.Get(backups.LastScheduled(t.Context()))(t); !last.Time.Before(r.backupReport().Due) {
		t.Errorf("%s was taken during the restore", last.Name)
	}
	r.Must(attributestags.Delete(t.Context(), r.cloud.Network, "security-groups", group, record).ExtractErr())
	r.awaitBackups(backups, before+1)
}
