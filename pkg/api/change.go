package api

// Change is one step of a plan. Resource, Operation, Subject and Count are for programs, and the other texts for people.
type Change struct {
	// Action is create, update or delete.
	Action string `json:"action"`
	Kind   string `json:"kind"`
	Name   string `json:"name,omitempty"`
	Detail string `json:"detail,omitempty"`
	// Disruptive changes interrupt a running cluster.
	Disruptive bool `json:"disruptive,omitempty"`

	Resource  Resource  `json:"resource"`
	Operation Operation `json:"operation"`
	// Subject is the resource's bare name. It is empty if the cluster has only one such resource, and with a Count.
	Subject string `json:"subject,omitempty"`
	// Count is the number of nodes or volumes, if the change is for a batch of them.
	Count int `json:"count,omitempty"`
}

// Operation is what a change does to its resource. Later releases may add more.
type Operation string

// The operations.
const (
	OperationCreate  Operation = "create"
	OperationUpdate  Operation = "update"
	OperationDelete  Operation = "delete"
	OperationReboot  Operation = "reboot"
	OperationUpgrade Operation = "upgrade"
	// OperationReplace removes a node. Its successor is a change of its own.
	OperationReplace Operation = "replace"
	// OperationShelve and OperationUnshelve are those of Stop and Start. The latter also starts a server that is shut off.
	OperationShelve   Operation = "shelve"
	OperationUnshelve Operation = "unshelve"
	// OperationCompare stands for the changes that are found once the cluster answers.
	OperationCompare Operation = "compare"
)

// Resource is the type of what a change acts on. Later releases may add more.
type Resource string

// The resources in OpenStack.
const (
	ResourceImage                 Resource = "image"
	ResourceNetwork               Resource = "network"
	ResourceSubnet                Resource = "subnet"
	ResourceRouter                Resource = "router"
	ResourceRouterInterface       Resource = "routerInterface"
	ResourceSecurityGroup         Resource = "securityGroup"
	ResourceSecurityGroupRules    Resource = "securityGroupRules"
	ResourcePort                  Resource = "port"
	ResourceLoadBalancer          Resource = "loadBalancer"
	ResourceLoadBalancerAddress   Resource = "loadBalancerAddress"
	ResourceFloatingIP            Resource = "floatingIP"
	ResourceFloatingIPAssociation Resource = "floatingIPAssociation"
	ResourceServerGroup           Resource = "serverGroup"
	ResourceServer                Resource = "server"
	ResourceBootVolume            Resource = "bootVolume"
	ResourceVolume                Resource = "volume"
	ResourceVolumeAttachment      Resource = "volumeAttachment"
	ResourceApplicationCredential Resource = "applicationCredential"
	ResourceDeletionProtection    Resource = "deletionProtection"
	// ResourceAllowList is who may reach one of the APIs. Its subject is the port.
	ResourceAllowList Resource = "allowList"
)

// The resources in the cluster.
const (
	ResourceEtcd       Resource = "etcd"
	ResourceEtcdMember Resource = "etcdMember"
	ResourceNode       Resource = "node"
	// ResourcePoolLabels and ResourceScaling have a pool as their subject.
	ResourcePoolLabels Resource = "poolLabels"
	ResourceScaling    Resource = "scaling"
	// ResourceKubernetesComponent has a subject such as kubelet.
	ResourceKubernetesComponent Resource = "kubernetesComponent"
	// ResourceManifests is the objects that Talos applies, such as CoreDNS.
	ResourceManifests   Resource = "manifests"
	ResourceAcceptedCAs Resource = "acceptedCAs"
	ResourceCCM         Resource = "ccm"
	ResourceCSI         Resource = "csi"
	ResourceCNI         Resource = "cni"
	ResourceCNIDatabase Resource = "cniDatabase"
	ResourceAddon       Resource = "addon"
	ResourceController  Resource = "controller"
)

// The resources of the plugins themselves.
const (
	// ResourceState is the cluster's secrets, where they are kept, and who can read them.
	ResourceState Resource = "state"
	// ResourceRecord is a note for later runs. Its subject is versions, manifests or replacement.
	ResourceRecord Resource = "record"
)
