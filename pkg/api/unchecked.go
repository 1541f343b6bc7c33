package api

// Part is a part of a cluster that is compared with the file as a whole.
type Part string

// The parts that a plan or a status can leave unchecked.
const (
	// PartState is where the secrets are kept, and who can read them.
	PartState Part = "state"
	// PartLoadBalancer is the endpoint's load balancer, with its listeners and members.
	PartLoadBalancer Part = "loadBalancer"
	// PartMachineConfigs is the configs that the nodes run with.
	PartMachineConfigs Part = "machineConfigs"
	// PartTalos is the nodes' Talos versions, extensions and boot, and etcd's members.
	PartTalos Part = "talos"
	// PartKubernetes is the Nodes with their versions and labels, the volumes, and the health of the workloads.
	PartKubernetes Part = "kubernetes"
	// PartReleases is the CCM with its credential, the CSI driver, the CNI and the add-ons.
	PartReleases Part = "releases"
	// PartController is openstack-talos-controller, and the nodes that it scales.
	PartController Part = "controller"
	// PartBackups is the store of the scheduled backups.
	PartBackups Part = "backups"
)

// Unchecked is a part that could not be read without the cluster's secrets, or with this login. Changes to it are
// listed as far as the cloud's records tell of them, and there may be more.
type Unchecked struct {
	Part Part `json:"part"`
	// Reason says what is not known, and why.
	Reason string `json:"reason"`
	// Next says how to have it checked.
	Next string `json:"next"`
}
