//go:build linux

package csi_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumetypes"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/labtest"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	live "github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/csi"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
)

const limit = 5 * time.Minute

// rig is a lab with the file of one cluster, and once that is up, the way to it.
type rig struct {
	Target  *live.Target
	Kube    *kube.Client
	Cloud   *openstack.Session
	Report  progress.Reporter
	lab     *lab.Lab
	dir, id string
	options cluster.Options
	// base is the file without its csi section.
	base string
	// heavy says that this is the run of the heavy tier.
	heavy bool
}

func newRig(t *testing.T, options lab.Options, login string) *rig {
	r := &rig{lab: labtest.Start(t, options), dir: t.TempDir(), base: `apiVersion: openstack-talos/v1
kind: Cluster
name: disks
controlPlane: {count: 1, flavor: m1.medium}
workers: [{name: w, count: 2, flavor: m1.medium, zones: [az1, az2]}]
`}
	env := labtest.Environ(r.lab)
	r.Report = func(event cluster.Event) {
		t.Log(event.Time.Format(time.TimeOnly), event.Kind, event.Task, event.Detail)
	}
	r.options = cluster.Options{
		Cloud: login, Kubeconfig: env["KUBECONFIG"], Talosconfig: env["TALOSCONFIG"], Progress: r.Report, Getenv: func(name string) string { return env[name] },
	}
	r.Target = must.Value(live.NewTarget(nil, r.options))
	r.Cloud = must.Value(r.Target.Cloud(t.Context()))
	return r
}

func (r *rig) with(t *testing.T, more string) *cluster.Cluster {
	t.Helper()
	path := filepath.Join(r.dir, "cluster.yaml")
	must.Succeed(t, os.WriteFile(path, []byte(r.base+more), 0o600))
	return must.Value(cluster.New(must.Value(spec.Load(path)), r.options))
}

func (r *rig) up(t *testing.T, more string, until cluster.Stage) *cluster.UpResult {
	t.Helper()
	result, err := r.with(t, more).Up(t.Context(), cluster.UpOptions{Until: until, Approve: func(*cluster.Plan) error { return nil }})
	must.Succeed(t, err)
	r.id, r.Kube = result.ID, must.Value(kube.FromKubeconfig(must.Value(os.ReadFile(result.Kubeconfig))))
	r.Target = r.Target.Via(live.Route{Kube: r.Kube})
	return result
}

// plans wants the driver's change to be as said, and returns the plan. With no action, there must be no change at all.
func (r *rig) plans(t *testing.T, more, action, detail string) *cluster.Plan {
	t.Helper()
	plan, err := r.with(t, more).Plan(t.Context(), cluster.UpOptions{})
	must.Succeed(t, err)
	if action == "" && len(plan.Changes) > 0 || action != "" && !slices.ContainsFunc(plan.Changes, func(c cluster.Change) bool {
		return c.Kind == "Cinder CSI driver" && c.Action == action && strings.Contains(c.Detail, detail)
	}) {
		t.Fatalf("with %q the plan is %+v", more, plan.Changes)
	}
	return plan
}

// volumes returns the IDs of the project's volumes that the driver made for this cluster.
func (r *rig) volumes(t *testing.T) (ids []string) {
	for _, volume := range must.Value(openstack.List(t.Context(), volumes.List(r.Cloud.Volume, nil), volumes.ExtractVolumes)) {
		if volume.Metadata[csi.Driver+"/cluster"] == "disks-"+r.id {
			ids = append(ids, volume.ID)
		}
	}
	return ids
}

func (r *rig) addClass(t *testing.T, name, fields string) {
	class := decode[storagev1.StorageClass](t, "{provisioner: "+csi.Driver+", "+fields+"}")
	class.Name = name
	must.Value(r.Kube.StorageV1().StorageClasses().Create(t.Context(), class, metav1.CreateOptions{}))
}

func (r *rig) addTypeWithLeastSize(t *testing.T, name, gib string) {
	login := must.Value(clouds.Load(clouds.Options{Cloud: "lab-admin", Getenv: r.options.Getenv}))
	admin := must.Value(openstack.Connect(t.Context(), login, openstack.Options{}))
	must.Succeed(t, volumetypes.Create(t.Context(), admin.Volume, volumetypes.CreateOpts{
		Name: name, ExtraSpecs: map[string]string{"provisioning:min_vol_size": gib},
	}).Err)
}

// runPod runs a line of the shell with the claim "mine" at /data, and returns its last words.
func (r *rig) runPod(t *testing.T, name, line string) (message string) {
	pods := r.Kube.CoreV1().Pods("default")
	pod := decode[corev1.Pod](t, `spec: {restartPolicy: Never, volumes: [{name: d, persistentVolumeClaim: {claimName: mine}}],
  containers: [{name: c, image: "`+verify.BackendImage+`", command: [/bin/sh, -c, "`+line+`"], volumeMounts: [{name: d, mountPath: /data}]}]}`)
	pod.Name = name
	must.Value(pods.Create(t.Context(), pod, metav1.CreateOptions{}))
	eventually(t, "pod "+name+" to succeed", func(ctx context.Context) bool {
		status := must.Value(pods.Get(ctx, name, metav1.GetOptions{})).Status
		if status.Phase == corev1.PodSucceeded {
			message = strings.TrimSpace(status.ContainerStatuses[0].State.Terminated.Message)
		}
		return status.Phase == corev1.PodSucceeded
	})
	return message
}

// fails wants one finding, and the test volume gone.
func (r *rig) fails(t *testing.T, options verify.VolumeOptions, code api.Code, says ...string) {
	t.Helper()
	result := verify.Volume(t.Context(), r.Target, options)
	if result.Outcome != api.CheckFailed || len(result.Findings) != 1 || result.Findings[0].Code != code || result.Volume != nil && !result.Volume.Removed {
		t.Errorf("want %s, got %s with %+v: %v", code, result.Outcome, result.Volume, result.Err())
		return
	}
	for _, part := range says {
		if !strings.Contains(result.Err().Error(), part) {
			t.Errorf("%q is not in: %v", part, result.Err())
		}
	}
}

func eventually(t *testing.T, what string, holds func(context.Context) bool) {
	t.Helper()
	must.Succeed(t, wait.For(t.Context(), what, limit, func(context.Context) (string, error) {
		if holds(t.Context()) {
			return "", nil
		}
		return "not yet", nil
	}))
}

func decode[T any](t *testing.T, text string) *T {
	t.Helper()
	object := new(T)
	must.Succeed(t, yaml.UnmarshalStrict([]byte(text), object))
	return object
}
