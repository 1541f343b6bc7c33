package verify

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/csi"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// VolumeGiB is the size of the test volume, unless another is asked for.
const VolumeGiB = 1

const (
	claimName     = "data"
	volumeSubject = "test volume"
	driverSubject = "Cinder CSI driver"
	// namespaceKey is where the driver notes on a volume which namespace it was made for.
	namespaceKey = "csi.storage.k8s.io/pvc/namespace"
)

// VolumeOptions tunes Volume. The zero value is usable.
type VolumeOptions struct {
	// StorageClass defaults to the cluster's default if that is Cinder's, and else to the first that is.
	StorageClass string
	// GiB defaults to VolumeGiB, or to the least that Cinder takes for the class's type.
	GiB int
	// Image replaces BackendImage with a mirror of it.
	Image string
	// Keep leaves everything in place.
	Keep bool
	// Timeout limits the wait for the data, and defaults to DefaultTimeout. Removal has a timeout of its own.
	Timeout time.Duration
}

// Validate refuses options with which the check could not be made.
func (o VolumeOptions) Validate() error {
	if o.GiB < 0 || o.GiB > 1<<20 {
		return problem.Usage("a volume cannot have %d GiB", o.GiB).Next("Give a whole number of GiB, such as 1.")
	}
	return LoadBalancerOptions{Image: o.Image}.Validate()
}

// volumeCheck is one run of the volume check.
type volumeCheck struct {
	*run
	options  VolumeOptions
	nonce    string
	evidence api.VolumeEvidence
	class    storagev1.StorageClass
	// hosts are the nodes that know the driver, and everywhere says that a pod may go to any node.
	hosts      []corev1.Node
	everywhere bool
	// handles holds the Cinder ID behind each namespace's claim, once a PersistentVolume has told it.
	handles map[string]string
	// leastGiB is set once Cinder has refused the volume as too small.
	leastGiB int
}

// Volume checks that a claim gets a Cinder volume which carries data from one
// pod to the next, and that deleting the claim removes it again.
func Volume(ctx context.Context, target *cluster.Target, options VolumeOptions) api.CheckResult {
	if err := options.Validate(); err != nil {
		return Stopped(api.VolumeCheck, err)
	}
	timeout := cmp.Or(options.Timeout, DefaultTimeout)
	return runCheck(ctx, target, api.VolumeCheck, timeout, func(r *run) (string, error) {
		t := &volumeCheck{run: r, options: options, nonce: rand.Text(), handles: map[string]string{}}
		t.evidence.Namespace = newNamespace()
		if err := t.prepare(ctx); err != nil {
			return "", err
		}
		err := t.testNamespace().use(ctx, t.exercise)
		// Only an administrator can read a type's least size beforehand, and a claim that is pending cannot grow.
		if options.GiB == 0 && t.leastGiB > VolumeGiB && errors.Is(err, errFound) && len(t.result.Findings) == 1 && ctx.Err() == nil {
			t.options.GiB = t.leastGiB
			t.result = api.CheckResult{Name: api.VolumeCheck}
			t.evidence = api.VolumeEvidence{Namespace: newNamespace(), StorageClass: t.evidence.StorageClass}
			t.deadline = time.Now().Add(timeout)
			err = t.testNamespace().use(ctx, t.exercise)
		}
		return "a second pod read back what the first wrote, on class " + t.evidence.StorageClass, err
	})
}

// prepare finds out, before anything is made, whether the check could be finished.
func (t *volumeCheck) prepare(ctx context.Context) error {
	if err := t.await(ctx, single(t.probeDriver)); err != nil {
		return err
	}
	if err := t.cloud.Require(openstack.Volume); err != nil {
		return err
	}
	// The login may lack the right to read Cinder.
	_, err := t.findInCinder(ctx, t.evidence.Namespace)
	return err
}

func (t *volumeCheck) probeDriver(ctx context.Context) (*pendingFinding, error) {
	_, err := t.kube.StorageV1().CSIDrivers().Get(ctx, csi.Driver, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, notApplicable("this cluster has no Cinder CSI driver")
	} else if err != nil {
		return nil, fmt.Errorf("looking for the CSI driver: %w", err)
	}
	if fault, err := t.chooseClass(ctx); fault != nil || err != nil {
		return fault, err
	}
	return t.findHosts(ctx)
}

func (t *volumeCheck) testNamespace() *testNamespace {
	return &testNamespace{
		run: t.run, check: api.VolumeCheck, namespace: t.evidence.Namespace, keep: t.options.Keep,
		holds: "volume", notRemoved: api.VolumeNotRemoved, later: "The CSI driver goes on by itself. Check later with `openstack volume list`.",
		remains: t.probeRemains,
		record: func(removed bool) {
			t.evidence.Removed = removed
			t.result.Volume = &t.evidence
		},
		release: func(ctx context.Context, namespace string) {
			// The driver may delete the PersistentVolume before the next look, and with it the volume's ID.
			_, _ = t.findPersistentVolume(ctx, namespace)
			_ = t.kube.CoreV1().Pods(namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{})
			_ = t.kube.CoreV1().PersistentVolumeClaims(namespace).Delete(ctx, claimName, metav1.DeleteOptions{})
			_ = t.kube.StorageV1().StorageClasses().Delete(ctx, namespace, metav1.DeleteOptions{})
		},
	}
}

func (t *volumeCheck) chooseClass(ctx context.Context) (*pendingFinding, error) {
	all, err := t.kube.StorageClasses(ctx)
	if err != nil {
		return nil, err
	}
	classes := slices.DeleteFunc(all, func(class storagev1.StorageClass) bool {
		return class.Provisioner != csi.Driver || class.Labels[keys.Check] != ""
	})
	names := xslices.Map(classes, func(class storagev1.StorageClass) string { return class.Name })
	switch named := t.options.StorageClass; {
	case len(names) == 0:
		return pendingFor(noGrace, driverSubject, api.NoStorageClass, "no StorageClass has it as its provisioner").
			next("Run `kubectl openstack-talos up`, or add a class with the provisioner %s.", csi.Driver), nil
	case named != "" && !slices.Contains(names, named):
		return pendingFor(noGrace, driverSubject, api.NoStorageClass, "it has no StorageClass %q", named).next("%s", problem.Suggest(named, names)), nil
	}
	t.evidence.StorageClass = cmp.Or(t.options.StorageClass, names[max(slices.IndexFunc(classes, csi.IsDefault), 0)])
	t.class = classes[slices.Index(names, t.evidence.StorageClass)]
	return nil, nil
}

func (t *volumeCheck) findHosts(ctx context.Context) (*pendingFinding, error) {
	registered, err := csi.Registered(ctx, t.kube)
	if err != nil {
		return nil, err
	}
	nodes, err := t.kube.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	if err := t.findFutureNodes(ctx); err != nil {
		return nil, err
	}
	total := len(nodes)
	t.hosts = slices.DeleteFunc(nodes, func(node corev1.Node) bool { return !registered[node.Name] })
	// Karpenter makes no node for a pod that names its nodes, so it names them only if a fixed worker is among them.
	fixedWorker := slices.ContainsFunc(t.hosts, func(node corev1.Node) bool { return !kube.Scaled(&node) && len(node.Spec.Taints) == 0 })
	t.everywhere = len(t.hosts) == total || len(t.futureNodes) > 0 && !fixedWorker
	if len(t.hosts)+len(t.futureNodes) > 0 {
		return nil, nil
	}
	return t.blameDriver(ctx, pendingFor(3*time.Minute, driverSubject, api.DriverNotReady, "no node has registered it").
		next("See that its node pods run: kubectl get pods -n %s", csi.Namespace))
}

// blameDriver returns why a pod of the driver does not run, if one does not, and else otherwise.
func (t *volumeCheck) blameDriver(ctx context.Context, otherwise *pendingFinding) (*pendingFinding, error) {
	fault, err := csi.Diagnose(ctx, t.kube)
	if apierrors.IsForbidden(err) || err == nil && fault == nil {
		return otherwise, nil
	} else if err != nil {
		return nil, err
	}
	return pendingFor(90*time.Second, driverSubject, api.DriverNotReady, "%s", fault).next("%s", fault.Next), nil
}

// copyClass makes a class for this run alone, named as its namespace is. With the class itself,
// the claim could take a free PersistentVolume that holds someone's data, or leave a volume behind.
func (t *volumeCheck) copyClass(ctx context.Context) error {
	var namespace *corev1.Namespace
	if err := retryKube(ctx, "reading the test namespace", func(ctx context.Context) (err error) {
		namespace, err = t.kube.CoreV1().Namespaces().Get(ctx, t.evidence.Namespace, metav1.GetOptions{})
		return err
	}); err != nil {
		return err
	}
	class := t.class.DeepCopy()
	class.ReclaimPolicy = new(corev1.PersistentVolumeReclaimDelete)
	class.ObjectMeta = metav1.ObjectMeta{
		Name: namespace.Name, Labels: map[string]string{keys.Check: api.VolumeCheck},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Namespace", Name: namespace.Name, UID: namespace.UID}},
	}
	return create(ctx, "the test StorageClass", t.kube.StorageV1().StorageClasses().Create, class)
}

func (t *volumeCheck) exercise(ctx context.Context) error {
	if err := t.copyClass(ctx); err != nil {
		return err
	}
	size := resource.NewQuantity(int64(cmp.Or(t.options.GiB, VolumeGiB))<<30, resource.BinarySI)
	if err := create(ctx, "the test claim", t.kube.CoreV1().PersistentVolumeClaims(t.evidence.Namespace).Create, &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: claimName},
		Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: &t.evidence.Namespace,
			AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: *size}},
		},
	}); err != nil {
		return err
	}
	for _, step := range []volumePod{t.writer(), t.reader()} {
		if err := t.await(ctx, single(func(ctx context.Context) (*pendingFinding, error) { return t.advance(ctx, step) })); err != nil {
			return err
		}
	}
	return nil
}

// findPersistentVolume returns the one that the driver made for a run's claim, or nil.
func (t *volumeCheck) findPersistentVolume(ctx context.Context, namespace string) (*corev1.PersistentVolume, error) {
	all, err := t.kube.Volumes(ctx)
	if err != nil {
		return nil, err
	}
	for _, volume := range all {
		if claim := volume.Spec.ClaimRef; claim != nil && claim.Namespace == namespace && claim.Name == claimName && volume.Spec.CSI != nil {
			t.handles[namespace] = volume.Spec.CSI.VolumeHandle
			return &volume, nil
		}
	}
	return nil, nil
}

// findInCinder returns the volume of a run's claim, or nil. Until its ID is known, it goes by what the driver notes on it.
func (t *volumeCheck) findInCinder(ctx context.Context, namespace string) (*volumes.Volume, error) {
	if id := t.handles[namespace]; id != "" {
		volume, err := volumes.Get(ctx, t.cloud.Volume, id).Extract()
		if openstack.IsNotFound(err) {
			return nil, nil
		} else if err != nil {
			return nil, fmt.Errorf("reading volume %s: %w", id, err)
		}
		return volume, nil
	}
	all, err := openstack.List(ctx, volumes.List(t.cloud.Volume, volumes.ListOpts{Metadata: map[string]string{namespaceKey: namespace}}), volumes.ExtractVolumes)
	if err != nil {
		return nil, fmt.Errorf("listing volumes: %w", err)
	}
	return pick.First(all, func(volume volumes.Volume) bool { return volume.Metadata[namespaceKey] == namespace }), nil
}

func (t *volumeCheck) probeRemains(ctx context.Context, subject, namespace string) (*pendingFinding, error) {
	// The claim is read first: while it exists, the driver may still make a volume.
	_, err := t.kube.CoreV1().PersistentVolumeClaims(namespace).Get(ctx, claimName, metav1.GetOptions{})
	released := apierrors.IsNotFound(err)
	if err != nil && !released {
		return nil, fmt.Errorf("reading the test claim: %w", err)
	}
	persistent, err := t.findPersistentVolume(ctx, namespace)
	if err != nil {
		return nil, err
	}
	volume, err := t.findInCinder(ctx, namespace)
	const logs = "The CSI driver keeps trying, and its controller's log in kube-system says what stops it."
	switch {
	case err != nil:
		return nil, err
	case volume != nil && volume.Status == "error_deleting":
		return pendingFor(noGrace, subject, api.VolumeNotRemoved, "Cinder could not delete its volume %s", volume.ID).
			next("Give the cloud's operator that ID."), nil
	case volume != nil && released && persistent == nil && volume.Status != "deleting":
		return pendingFor(time.Minute, subject, api.VolumeNotRemoved, "its claim is gone, but volume %s is not", volume.ID).
			next("Run `openstack volume delete %s`.", volume.ID), nil
	case volume != nil:
		return pendingFor(untilTimeout, subject, api.VolumeNotRemoved, "it is being deleted, and volume %s is still %s", volume.ID, volume.Status).
			next(logs), nil
	case persistent != nil:
		return pendingFor(2*time.Minute, subject, api.VolumeNotRemoved, "it is being deleted, and PersistentVolume %s is still there", persistent.Name).
			next(logs), nil
	case !released:
		return pendingFor(2*time.Minute, subject, api.VolumeNotRemoved, "it is being deleted, and its claim is still there").
			next("A pod on a node that does not answer holds it. See `kubectl get pods -n %s`.", namespace), nil
	}
	return nil, nil
}
