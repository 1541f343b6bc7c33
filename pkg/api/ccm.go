package api

import (
	"cmp"
	"fmt"
	"time"
)

// LoadBalancing is what cloud.conf says of load balancers.
type LoadBalancing struct {
	Enabled              bool   `json:"enabled"`
	Provider             string `json:"provider,omitempty"`
	SubnetID             string `json:"subnetID,omitempty"`
	FloatingNetworkID    string `json:"floatingNetworkID,omitempty"`
	InternalOnly         bool   `json:"internalOnly"`
	ManageSecurityGroups bool   `json:"manageSecurityGroups"`
}

// Describe gives the settings in one line. b may be nil.
func (b *LoadBalancing) Describe() string {
	switch {
	case b == nil:
		return "unknown, as cloud.conf cannot be read"
	case !b.Enabled:
		return "off"
	}
	text := fmt.Sprintf("provider %s, subnet %s, ", b.Provider, cmp.Or(b.SubnetID, "left to the CCM"))
	if b.InternalOnly {
		text += "no floating IPs"
	} else {
		text += "floating network " + cmp.Or(b.FloatingNetworkID, "left to the CCM")
	}
	if b.ManageSecurityGroups {
		text += ", a security group for each Service"
	}
	return text
}

// ApplicationCredential is an application credential that we made for a cluster.
type ApplicationCredential struct {
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
	// Owner is the ID of the one user, admins aside, who can delete it.
	Owner string `json:"owner,omitempty"`
}

// The states of the cluster's credential.
const (
	CredentialValid = "valid"
	// CredentialRefused is one that has expired, was deleted, or is for another project.
	CredentialRefused = "refused"
	CredentialUnknown = "unknown"
)

// Credential describes the credential in the cluster.
type Credential struct {
	// Kind is applicationCredential or password.
	Kind string `json:"kind"`
	ID   string `json:"id,omitempty"`
	// User is the ID of the user whose it is.
	User string `json:"user,omitempty"`
	// Ours says that this plugin made it for the cluster.
	Ours  bool   `json:"ours"`
	State string `json:"state"`
	// Expires is zero for one that never does, or if Problem says why it is not known.
	Expires time.Time `json:"expires,omitzero"`
	Problem string    `json:"problem,omitempty"`
	// Admin says that it has that role, as one that an earlier release stored may.
	Admin bool `json:"admin"`
	// AccessRules says that Keystone's access rules limit its calls.
	AccessRules bool `json:"accessRules"`
	// Changing says that a rotation has begun and not ended.
	Changing bool `json:"changing"`
}

// Release is the newest revision of a Helm release.
type Release struct {
	Name     string `json:"name"`
	Chart    string `json:"chart"`
	Revision int    `json:"revision"`
	Status   string `json:"status"`
}

// CCMPod is one of the CCM's pods.
type CCMPod struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	Node      string `json:"node,omitempty"`
	Ready     bool   `json:"ready"`
	// Problem is why it does not run, if that is known.
	Problem string `json:"problem,omitempty"`
}

// CCM describes the CCM in a cluster, whoever installed it.
type CCM struct {
	Installed bool `json:"installed"`
	// Ours says that this plugin installed it. Release is then set.
	Ours    bool     `json:"ours"`
	Release *Release `json:"release,omitempty"`
	// Workload is such as "DaemonSet kube-system/openstack-cloud-controller-manager".
	Workload    string   `json:"workload,omitempty"`
	ClusterName string   `json:"clusterName,omitempty"`
	Image       string   `json:"image,omitempty"`
	Ready       int      `json:"ready"`
	Desired     int      `json:"desired"`
	Pods        []CCMPod `json:"pods,omitempty"`
	// LoadBalancing is nil if cloud.conf cannot be read.
	LoadBalancing *LoadBalancing `json:"loadBalancing,omitempty"`
	// Credential is set if we made the one in the cluster.
	Credential *ApplicationCredential `json:"credential,omitempty"`
}
