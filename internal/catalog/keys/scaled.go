package keys

// Annotations of a NodeClaim, which Karpenter copies to its Node.
const (
	// Node is the name of the claim's server and Node.
	Node = "openstack-talos/node"
	// Template is the hash of the template that the server was built from.
	Template = "openstack-talos/template"
	// DeleteLocalData, if the user sets it to "true", lets the controller delete a server that holds local data.
	DeleteLocalData = "openstack-talos/delete-local-data"
)

// LocalData is the annotation of a scaled Node which says that its karpenter.sh/do-not-disrupt is ours to lift.
const LocalData = "openstack-talos/local-data"
