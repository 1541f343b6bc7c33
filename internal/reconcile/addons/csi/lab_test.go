//go:build linux

package csi_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/fault"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/csi"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

type stage struct {
	name string
	run  func(*testing.T)
}

func play(t *testing.T, stages ...stage) {
	for _, stage := range stages {
		if !t.Run(stage.name, stage.run) {
			return
		}
	}
}

// TestVolumes runs where Cinder has the nodes' zones and a private CA. The scenarios run where it has neither.
func TestVolumes(t *testing.T) {
	tier.E2E(t)
	heavy := tier.AlsoHeavy(t)
	r := newRig(t, lab.Options{Shape: "zones-match,odd-catalog"}, "lab-password")
	r.heavy = heavy
	play(t,
		stage{"up", func(t *testing.T) { r.up(t, "", cluster.Installed) }},
		stage{"data", r.storeData},
		stage{"proofs side by side", r.proofs},
		stage{"faults of the cloud and the nodes", r.faults},
		stage{"a new credential", r.newCredential},
		stage{"edits", r.edits},
		stage{"off and on", r.offAndOn},
		stage{"down", r.down})
}

func TestRealOpenStackVolumes(t *testing.T) {
	tier.Heavy(t) // The main job proves a volume on the real OpenStack in every run.
	tier.OpenStack(t)
	r := newRig(t, lab.Options{Cloud: lab.OpenStack}, "lab")
	r.heavy = true
	t.Cleanup(func() {
		if t.Failed() {
			_, err := r.with(t, "").Down(context.Background(), cluster.DownOptions{ClusterID: r.id, DeleteVolumes: true, ReleaseFloatingIPs: true})
			must.Succeed(t, err)
		}
	})
	play(t,
		stage{"up", func(t *testing.T) {
			proofs := r.up(t, "", cluster.Verified).Proofs
			if v := proofs[2].Volume; proofs[2].Outcome != api.CheckPassed || v.Zone != "nova" || v.WrittenOn == v.ReadOn || len(r.volumes(t)) > 0 {
				t.Errorf("got %+v with %+v", proofs[2], v)
			}
			r.plans(t, "", "", "")
		}},
		stage{"refusals", func(t *testing.T) { together(r.refusals(t)...) }},
		stage{"data", r.storeData},
		stage{"down", r.down})
}

func together(runs ...func()) {
	var running sync.WaitGroup
	for _, run := range runs {
		running.Go(run)
	}
	running.Wait()
}

// storeData makes the one volume that all later stages must leave, through the default class, and grows it.
func (r *rig) storeData(t *testing.T) {
	claims := r.Kube.CoreV1().PersistentVolumeClaims("default")
	must.Value(claims.Create(t.Context(), decode[corev1.PersistentVolumeClaim](t,
		"{metadata: {name: mine}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}"), metav1.CreateOptions{}))
	r.runPod(t, "first", "echo precious > /data/file")
	must.Value(claims.Patch(t.Context(), "mine", types.MergePatchType, []byte(`{"spec":{"resources":{"requests":{"storage":"2Gi"}}}}`), metav1.PatchOptions{}))
	eventually(t, "the volume to grow", func(ctx context.Context) bool {
		return must.Value(claims.Get(ctx, "mine", metav1.GetOptions{})).Status.Capacity.Storage().String() == "2Gi" &&
			must.Value(volumes.Get(ctx, r.Cloud.Volume, r.volumes(t)[0]).Extract()).Size == 2
	})
	// A running pod keeps it attached when down comes.
	must.Value(r.Kube.CoreV1().Pods("default").Create(t.Context(),
		decode[corev1.Pod](t, `{metadata: {name: holder}, spec: {volumes: [{name: d, persistentVolumeClaim: {claimName: mine}}],
  containers: [{name: c, image: "`+verify.BackendImage+`", args: [porter], volumeMounts: [{name: d, mountPath: /data}]}]}}`), metav1.CreateOptions{}))
	eventually(t, "the holder to run", func(ctx context.Context) bool {
		return kube.PodReady(must.Value(r.Kube.CoreV1().Pods("default").Get(ctx, "holder", metav1.GetOptions{})))
	})
}

// refusals are the proofs that Cinder itself makes fail.
func (r *rig) refusals(t *testing.T) []func() {
	r.addClass(t, "no-such-type", "parameters: {type: gold}")
	r.addClass(t, "no-such-zone", "parameters: {availability: moon}")
	return []func(){
		func() {
			r.fails(t, verify.VolumeOptions{StorageClass: "cindr"}, api.NoStorageClass, `Did you mean "cinder"?`)
		},
		func() { r.fails(t, verify.VolumeOptions{GiB: 20000}, api.VolumeQuota, "Requested 20000G") },
		func() {
			r.fails(t, verify.VolumeOptions{StorageClass: "no-such-type"}, api.NotProvisioned, "gold", "volume type list")
		},
		func() {
			r.fails(t, verify.VolumeOptions{StorageClass: "no-such-zone"}, api.NotProvisioned, "moon", "csi.zone")
		},
	}
}

func (r *rig) proofs(t *testing.T) {
	ctx, client, before := t.Context(), r.Kube, r.volumes(t)
	// A class that keeps its volumes, and has a free one that holds someone's data.
	r.addClass(t, "keeper", "reclaimPolicy: Retain, volumeBindingMode: WaitForFirstConsumer")
	must.Value(client.CoreV1().PersistentVolumes().Create(ctx, decode[corev1.PersistentVolume](t, `{metadata: {name: free}, spec: {storageClassName: keeper,
  capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], csi: {driver: `+csi.Driver+`, volumeHandle: someones}}}`), metav1.CreateOptions{}))
	r.addTypeWithLeastSize(t, "coarse", "10")
	r.addClass(t, "coarse", "parameters: {type: coarse}")
	together(append(r.refusals(t),
		func() {
			if result := verify.Volume(ctx, r.Target, verify.VolumeOptions{StorageClass: "coarse"}); result.Outcome != api.CheckPassed ||
				result.Volume.Type != "coarse" {
				t.Errorf("with a least size: %s with %+v: %v", result.Outcome, result.Volume, result.Err())
			}
		},
		func() {
			r.fails(t, verify.VolumeOptions{StorageClass: "coarse", GiB: 2}, api.NotProvisioned, "give at least 10")
		},
		func() {
			result := verify.Volume(ctx, r.Target, verify.VolumeOptions{StorageClass: "keeper"})
			if v := result.Volume; result.Outcome != api.CheckPassed || !v.ReadBack || !v.Removed || !strings.HasPrefix(v.Zone, "az") {
				t.Errorf("%s with %+v: %v", result.Outcome, v, result.Err())
			}
		},
		func() {
			interrupted, interrupt := context.WithCancel(ctx)
			defer interrupt()
			defer r.lab.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
				if call.Service == simulator.Cinder && call.Method == "POST" && strings.Contains(string(call.Body), `"size":3`) {
					interrupt()
				}
				return proceed()
			})()
			if result := verify.Volume(interrupted, r.Target, verify.VolumeOptions{GiB: 3}); !errors.Is(result.Err(), context.Canceled) || !result.Volume.Removed {
				t.Errorf("interrupted while Cinder is asked: %+v, %v", result.Volume, result.Err())
			}
		})...)
	if after := r.volumes(t); !slices.Equal(before, after) {
		t.Errorf("the volumes were %v, and are %v", before, after)
	}
	if free := must.Value(client.CoreV1().PersistentVolumes().Get(ctx, "free", metav1.GetOptions{})); free.Spec.ClaimRef != nil {
		t.Errorf("a proof took the free volume: %+v", free.Spec.ClaimRef)
	}
	must.Succeed(t, client.CoreV1().PersistentVolumes().Delete(ctx, "free", metav1.DeleteOptions{}))
	left := metav1.ListOptions{LabelSelector: "openstack-talos/proof"}
	if classes, spaces := must.Value(client.StorageV1().StorageClasses().List(ctx,
		left)), must.Value(client.CoreV1().Namespaces().List(ctx, left)); len(classes.Items)+len(spaces.Items) > 0 {
		t.Errorf("left: %v, %v", classes.Items, spaces.Items)
	}
}

// faults takes minutes, as the proof gives each of these time to mend itself.
func (r *rig) faults(t *testing.T) {
	tier.HeavyPart(t, r.heavy)
	defer r.lab.ClearFaults()
	r.lab.Simulator.FailVolumes(true)
	r.fails(t, verify.VolumeOptions{}, api.CinderError, "went into error")
	r.lab.Simulator.FailVolumes(false)
	must.Succeed(t, r.lab.Fault(fault.BlankVolumes))
	r.fails(t, verify.VolumeOptions{}, api.DataLost, "No such file")
	must.Succeed(t, r.lab.Fault(fault.MountFails))
	r.fails(t, verify.VolumeOptions{}, api.NotMounted, "no device has the serial number")
	r.lab.ClearFaults()
	r.fails(t, verify.VolumeOptions{Image: "mirror.test/none"}, api.VolumePodNotReady, "cannot be pulled", "--image")
}

func (r *rig) controller(t *testing.T) types.UID {
	pods := must.Value(r.Kube.CoreV1().Pods(csi.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "app=cinder-csi,component=controller"}))
	if len(pods.Items) != 1 || !kube.PodReady(&pods.Items[0]) {
		t.Fatalf("the controller's pods are %+v", pods.Items)
	}
	return pods.Items[0].UID
}

func (r *rig) newCredential(t *testing.T) {
	before := r.controller(t)
	r.base += "ccm: {credentialCloud: lab}\n"
	r.up(t, "", cluster.Installed)
	if r.controller(t) == before {
		t.Error("the controller still holds the old credential")
	}
	r.plans(t, "", "", "")

	t.Run("or any other change of cloud.conf", func(t *testing.T) {
		tier.HeavyPart(t, r.heavy)
		before := r.controller(t)
		r.base = strings.Replace(r.base, "credentialCloud: lab", "credentialCloud: lab, values: {cloudConfig: {blockStorage: {ignore-volume-az: false}}}", 1)
		r.up(t, "", cluster.Installed)
		if r.controller(t) == before {
			t.Error("the controller still holds the old cloud.conf")
		}
		r.plans(t, "", "", "")
	})
}

func (r *rig) edits(t *testing.T) {
	// Kubernetes refuses to change a class's zone, and another default class is left the only one.
	classes := r.Kube.StorageV1().StorageClasses()
	must.Value(classes.Create(t.Context(), decode[storagev1.StorageClass](t,
		`{metadata: {name: theirs, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}, provisioner: example.com/disks}`), metav1.CreateOptions{}))
	const edited = "csi: {zone: az2, volumeTypes: [__DEFAULT__]}"
	releases := r.plans(t, edited, "update", "add StorageClass cinder-default").Releases
	if len(releases) != 1 || !strings.Contains(strings.Join(releases[0].Diff, "\n"), "az2") {
		t.Errorf("the diff is %+v", releases)
	}
	r.up(t, edited, cluster.Installed)
	r.plans(t, edited, "", "")
	if class := must.Value(classes.Get(t.Context(), "cinder", metav1.GetOptions{})); class.Parameters["availability"] != "az2" || csi.IsDefault(*class) {
		t.Errorf("got %+v", class)
	}
	t.Run("a volume in another zone than one of its pods", func(t *testing.T) {
		tier.HeavyPart(t, r.heavy)
		r.fails(t, verify.VolumeOptions{}, api.NotAttached, "not in the same availability_zone", "Leave csi.zone out")
	})
}

func (r *rig) offAndOn(t *testing.T) {
	const off = "csi: {enabled: false}"
	ctx, before := t.Context(), r.volumes(t)
	if plan := must.Value(r.with(t, off+"\ngitops: {managed: true}").Plan(ctx, cluster.UpOptions{})); len(plan.Changes) > 0 {
		t.Errorf("under GitOps the plan is %+v", plan.Changes)
	}
	if !r.plans(t, off, "delete", "volumes (1) stay in Cinder").Disruptive() {
		t.Error("taking the driver from a volume needs no consent")
	}
	agreed := cluster.UpOptions{Until: cluster.Installed, Approve: func(*cluster.Plan) error { return nil }}
	claim := must.Value(r.Kube.Volumes(ctx))[0].Spec.ClaimRef
	if _, err := r.with(t, off).Up(ctx, agreed); !cluster.NothingChanged(err) || !strings.Contains(err.Error(), claim.Namespace+"/"+claim.Name) {
		t.Fatalf("consent alone took the driver from a volume: %v", err)
	}
	agreed.DeleteLocalData = true
	must.Value(r.with(t, off).Up(ctx, agreed))
	r.plans(t, off, "", "")
	if result := verify.Volume(ctx, r.Target, verify.VolumeOptions{}); result.Outcome != api.CheckNotApplicable {
		t.Errorf("without a driver: %+v", result)
	}

	// Someone else's driver is left in charge, unless the file asks for ours.
	drivers := r.Kube.StorageV1().CSIDrivers()
	must.Value(drivers.Create(ctx, decode[storagev1.CSIDriver](t, "metadata: {name: "+csi.Driver+"}"), metav1.CreateOptions{}))
	if plan := r.plans(t, "", "", ""); !strings.Contains(strings.Join(plan.Warnings, "\n"), "installed another way") {
		t.Errorf("the warnings are %q", plan.Warnings)
	}
	if _, err := r.with(t, "csi: {enabled: true}").Plan(ctx, cluster.UpOptions{}); !errors.Is(err, csi.ErrTaken) {
		t.Errorf("got %v", err)
	}
	must.Succeed(t, drivers.Delete(ctx, csi.Driver, metav1.DeleteOptions{}))

	r.plans(t, "", "create", "StorageClass cinder")
	r.up(t, "", cluster.Installed)
	if got := r.runPod(t, "later", "cat /data/file > /dev/termination-log"); got != "precious" || !slices.Equal(before, r.volumes(t)) {
		t.Errorf("the volume holds %q, and the volumes were %v and are %v", got, before, r.volumes(t))
	}
}

func (r *rig) down(t *testing.T) {
	before := r.volumes(t)
	removal, err := r.with(t, "").Down(t.Context(), cluster.DownOptions{})
	must.Succeed(t, err)
	if len(before) != 1 || !slices.Equal(before, r.volumes(t)) || !slices.ContainsFunc(removal.Kept, func(kept api.Kept) bool { return kept.ID == before[0] }) {
		t.Fatalf("the volumes were %v and are %v; kept: %+v", before, r.volumes(t), removal.Kept)
	}
	_, err = r.with(t, "").Down(t.Context(), cluster.DownOptions{ClusterID: r.id, DeleteVolumes: true})
	must.Succeed(t, err)
	if len(r.volumes(t)) > 0 {
		t.Errorf("--delete-volumes leaves %v", r.volumes(t))
	}
}

func TestPreflight(t *testing.T) {
	for _, test := range []struct{ shape, section, fault, warning string }{
		{"", "csi: {volumeTypes: [__DEFAULT_]}", `csi.volumeTypes[0]: this cloud has no volume type "__DEFAULT_"`, ""},
		{"", "csi: {defaultVolumeType: gold}", "csi.defaultVolumeType: this cloud has no volume type", ""},
		{"", "csi: {zone: az1}", `csi.zone: this cloud has no volume zone "az1"`, ""},
		{"", "csi: {values: {snapshot: true}}", `Did you mean "snapshots"?`, ""},
		{"no-cinder", "csi: {enabled: true}", "needs Cinder", ""},
		{"no-cinder", "", "", ""},
		{"zones-differ", "", "", "Cinder chooses among storage1, storage2"},
		{"zones-differ", "csi: {zone: storage2}", "", ""},
		{"zones-match", "", "", ""},
		{"", "csi: {enabled: false}", "", ""},
	} {
		t.Run(test.shape+" "+test.section, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, lab.Options{Shape: test.shape, NoKubernetes: true}, "lab")
			plan, err := r.with(t, test.section).Plan(t.Context(), cluster.UpOptions{})
			if test.fault != "" {
				if err == nil || !strings.Contains(err.Error(), test.fault) {
					t.Errorf("got %v", err)
				}
				return
			}
			must.Succeed(t, err)
			if warned := strings.Join(plan.Warnings, "\n"); !strings.Contains(warned, test.warning) || test.warning == "" && strings.Contains(warned, "volume") {
				t.Errorf("the warnings are %q", plan.Warnings)
			}
			wanted := test.shape != "no-cinder" && !strings.Contains(test.section, "false")
			planned := slices.ContainsFunc(plan.Changes, func(c cluster.Change) bool { return c.Kind == "Cinder CSI driver" })
			counted := slices.ContainsFunc(plan.Quotas, func(q cluster.Quota) bool { return q.Resource == infra.QuotaVolumes && q.Need == 1 })
			if planned != wanted || counted != wanted {
				t.Errorf("the plan has %+v, and needs %+v", plan.Changes, plan.Quotas)
			}
		})
	}
}
