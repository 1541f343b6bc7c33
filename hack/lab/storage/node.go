package storage

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
)

const (
	// Cinder is the name of the one driver whose node side is modelled.
	Cinder  = "cinder.csi.openstack.org"
	zoneKey = "topology." + Cinder + "/zone"
)

// Node is the kubelet's side of the driver.
type Node struct {
	// Client has the node's own rights.
	Client         kubernetes.Interface
	Name, ServerID string
}

// Register does what a kubelet does for a driver that has announced itself. With no zone, it knows none.
func (n Node) Register(ctx context.Context, zone string) error {
	driver, labels := storagev1.CSINodeDriver{Name: Cinder, NodeID: n.ServerID}, object{}
	if zone != "" {
		driver.TopologyKeys, labels[zoneKey] = []string{zoneKey}, zone
	}
	patch, err := json.Marshal(object{"metadata": object{"labels": labels}})
	if err != nil {
		return err
	}
	node, err := n.Client.CoreV1().Nodes().Patch(ctx, n.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if err != nil {
		return err
	}
	// What is registered cannot be changed, only taken back.
	if err := n.Unregister(ctx); err != nil {
		return err
	}
	own := &storagev1.CSINode{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name, OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: n.Name, UID: node.UID}}},
		Spec:       storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{driver}},
	}
	_, err = n.Client.StorageV1().CSINodes().Create(ctx, own, metav1.CreateOptions{})
	return err
}

// Unregister takes the driver off the node. Its label stays, as it does on a real one.
func (n Node) Unregister(ctx context.Context) error {
	return unlessGone(n.Client.StorageV1().CSINodes().Delete(ctx, n.Name, metav1.DeleteOptions{}))
}

// ErrNotAttached is no failure yet: the volume may be on its way.
var ErrNotAttached = errors.New("the volume is not attached to this node")

// Disk returns the volume of a claim, if it is Cinder's. It can be mounted only if there is no error.
func (n Node) Disk(ctx context.Context, namespace, claimName string) (*corev1.CSIPersistentVolumeSource, error) {
	claim, err := n.Client.CoreV1().PersistentVolumeClaims(namespace).Get(ctx, claimName, metav1.GetOptions{})
	if err != nil {
		return nil, errors.Join(ErrNotAttached, err)
	}
	volume, err := n.Client.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	if err != nil {
		return nil, errors.Join(ErrNotAttached, err)
	}
	source := volume.Spec.CSI
	if source == nil || source.Driver != Cinder {
		return nil, nil
	}
	name := fmt.Sprintf("csi-%x", sha256.Sum256([]byte(source.VolumeHandle+source.Driver+n.Name)))
	attachment, err := n.Client.StorageV1().VolumeAttachments().Get(ctx, name, metav1.GetOptions{})
	if err != nil || !attachment.Status.Attached || attachment.DeletionTimestamp != nil {
		return source, ErrNotAttached
	}
	_, err = n.Client.StorageV1().CSINodes().Get(ctx, n.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		err = fmt.Errorf("driver name %s not found in the list of registered CSI drivers", Cinder)
	}
	return source, err
}

// Shell runs the two lines that it knows, `echo WORD > FILE` and `cat FILE > FILE`, without
// starting a program. Open maps a file of the container to one of this machine.
func Shell(line string, open func(path string, write bool) (string, error)) error {
	words := strings.Fields(line)
	if len(words) != 4 || words[0] != "echo" && words[0] != "cat" || words[2] != ">" || strings.ContainsAny(line, "$`'\"\\;&|<*?(){}#~") {
		return errors.New("the lab's shell knows only `echo WORD > FILE` and `cat FILE > FILE`")
	}
	target, err := open(words[3], true)
	if err != nil {
		return fmt.Errorf("/bin/sh: can't create %s: %w", words[3], err)
	}
	data := []byte(words[1] + "\n")
	if words[0] == "cat" {
		source, err := open(words[1], false)
		if err == nil {
			data, err = os.ReadFile(source)
		}
		if err != nil {
			return fmt.Errorf("cat: can't open '%s': No such file or directory", words[1])
		}
	}
	return os.WriteFile(target, data, 0o600)
}
