// Package keys declares every label, annotation and kubeconfig extension that we store or export.
// Running clusters hold them, so a key's text and meaning never change.
package keys

// Annotations in a node's machine config.
const (
	// Config holds the config's checksum. It lies in the config itself, so that it is written
	// in the same instant, comes back with an undo, and goes stale with any change by another hand.
	Config = "openstack-talos/config"
	// Trial marks a config that Talos is to take back unless it is confirmed.
	Trial = "openstack-talos/trial"
)

// On a Node.
const (
	// Labels lists the labels that we set from the pool, so that they can be taken off again.
	Labels = "openstack-talos/labels"
	// Changing is set in the same write that cordons the Node. Its value says whether the cordon is ours to lift.
	Changing = "openstack-talos/changing"
	// ManifestsBefore holds, on control planes, the digests of Talos's manifests from before a change, until that is applied.
	ManifestsBefore = "openstack-talos/manifests-before"
	// NoRepair is set by users, with any value. The controller then never replaces the node.
	NoRepair = "openstack-talos/no-repair"
)

// Joining is the label that marks a bootstrap token's Secret as ours, and names its worker.
const Joining = "openstack-talos/joining"

// On the record of a Helm release.
const (
	// Managed tells our release from one that merely has the same name.
	Managed = "openstack-talos/managed"
	// Role says what the release is for.
	Role = "openstack-talos/role"
	// Ready holds the revision that was seen rolled out.
	Ready = "openstack-talos/ready"
	// Overlay holds the digest of the overlay of a release that has a role.
	Overlay = "openstack-talos/overlay"
	// Given holds what the user gave, in JSON. It annotates the chart, whose metadata Helm stores with each revision and gives to no object.
	Given = "openstack-talos/given"
)

// On the objects of a Helm release.
const (
	// Kept marks an object of our making that outlives its release, and that a later release may take over.
	Kept = "openstack-talos/kept"
	// CRDOf and CRDChecksum record the release and the text of a CRD from a chart's crds folder, which is in no manifest.
	CRDOf       = "openstack-talos/crd-of"
	CRDChecksum = "openstack-talos/crd-checksum"
	// PodSecurity says that the namespace's level is of our setting.
	PodSecurity = "openstack-talos/pod-security"
)

// On the Secret with cloud.conf, and on the workloads that read it.
const (
	// ClusterName is the name that the CCM gives to what it makes in the cloud.
	ClusterName = "openstack-talos/cluster-name"
	// ConfigChecksum changes with cloud.conf, and so restarts the pods that bear it.
	ConfigChecksum = "openstack-talos/config-checksum"
	// CredentialID and CredentialOwner are there only if we made the credential.
	CredentialID    = "openstack-talos/credential-id"
	CredentialOwner = "openstack-talos/credential-owner"
	// CredentialHandover holds a handover on the Secret, and its ID on the pods that started after it.
	CredentialHandover = "openstack-talos/credential-handover"
	// ReadsSecret is the label of another DaemonSet that reads the Secret, and only when its pods start.
	ReadsSecret = "openstack-talos/reads-secret"
	// RestartDue is put on such a reader before the Secret changes, so that a run
	// which is stopped in between leaves the restart to the next.
	RestartDue = "openstack-talos/restart-due"
)

// On the test namespace of a verification.
const (
	// Check is the label that marks it as ours.
	Check = "openstack-talos/proof"
	// Keep is the label of one that the user asked to keep.
	Keep = "openstack-talos/keep"
	// Heartbeat is changed by a run to show that it is alive. Others watch
	// for the change rather than read the time, as clocks disagree.
	Heartbeat = "openstack-talos/heartbeat"
)

// Pool is the label that names the pool of an exported Cluster API object.
const Pool = "openstack-talos/pool"

// Extensions in the user's kubeconfig.
const (
	// Cluster marks the entries that we wrote, and says for which cluster.
	Cluster = "openstack-talos/cluster"
	// ProxyURL tells a proxy that we set, and may take away, from the user's own.
	ProxyURL = "openstack-talos/proxy-url"
)
