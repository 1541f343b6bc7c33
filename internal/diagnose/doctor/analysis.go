package doctor

import (
	"cmp"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// analysis gathers findings from the cloud upwards, so that each layer can tell
// whether one below it already explains what it sees.
type analysis struct {
	*facts
	// faults are the findings of the health rules that no layer has taken yet.
	faults   []api.Finding
	findings []*Finding
	// explained holds the nodes that have a finding. One each is enough.
	explained map[string]bool
	// pathCut says that traffic to or among the nodes is blocked, and noEgress that from them.
	pathCut, noEgress bool
	// etcdCut says that etcd's members cannot reach each other.
	etcdCut bool
	// controlPlaneDown says that a control plane has a fault, and halted that etcd or the API has.
	controlPlaneDown, halted bool
}

// analyze returns what is wrong with a cluster, causes before what they lead to.
func analyze(f *facts) []Finding {
	// All else would follow from it.
	if cloud := f.Cloud.Value; cloud != nil && cloud.Stopped() {
		return []Finding{*finding(api.ClusterStopped, "cluster "+f.name, "it is stopped", "Run `start`.")}
	}
	// What could not be read is a gap.
	faults := slices.DeleteFunc(health.CheckAll(f.State), func(fault api.Finding) bool { return fault.Code == api.CouldNotRun })
	// The layers below word each cause that doctor knows in more detail than its rule does.
	for _, cause := range health.Causes(f.State, nil) {
		if !slices.Contains(Codes(), cause.Code) && cause.Code != api.CouldNotRun {
			faults = append(faults, cause)
		}
	}
	return explain(f, faults)
}

// explain adds causes and evidence to the faults, and leaves out those that another finding explains.
func explain(f *facts, faults []api.Finding) []Finding {
	a := &analysis{facts: f, faults: faults, explained: map[string]bool{}}
	a.analyzeLogin()
	for _, node := range a.byName() {
		a.about(node, a.analyzeServer(node))
	}
	serverFault := len(a.explained) > 0
	a.analyzeBalancers()
	var drift *Finding
	if a.Spec == nil {
		a.analyzeInventory()
	} else if a.cloudErr == nil {
		drift = a.analyzePlan()
	}
	a.analyzeCaller()
	a.analyzeMachines()
	a.analyzeAPI(drift != nil && drift.Code == api.Unfinished)
	a.analyzeCCM()
	a.analyzeNodes()
	a.addOtherFaults()

	// A server's fault makes `up` refuse, and any fault may look like drift.
	if !serverFault {
		a.addRefusals()
	}
	if drift != nil && len(a.findings) == 0 {
		a.add(drift)
	}
	return arrange(a.findings)
}

func (a *analysis) add(f *Finding) { a.findings = append(a.findings, f) }

func (a *analysis) cut(f *Finding) {
	a.add(f)
	a.pathCut = true
}

func (a *analysis) halt(f *Finding) {
	a.add(f)
	a.halted = true
}

func (a *analysis) has(codes ...api.Code) bool {
	return slices.ContainsFunc(a.findings, func(f *Finding) bool { return slices.Contains(codes, f.Code) })
}

// about records a node's first finding. f may be nil.
func (a *analysis) about(node *cluster.Node, f *Finding) {
	if f == nil || a.explained[node.Name] {
		return
	}
	if node.Talos.Err != nil && !looksHealthy(node) {
		f.Console = tail(a.consoles[node.Name])
	}
	a.explained[node.Name] = true
	a.controlPlaneDown = a.controlPlaneDown || node.ControlPlane
	a.add(f)
}

// take returns a node's fault with that code, or nil. Whether to tell it is then up to the caller.
func (a *analysis) take(node *cluster.Node, code api.Code) *api.Finding {
	i := slices.IndexFunc(a.faults, func(f api.Finding) bool { return f.Subject == node.Name && f.Code == code })
	if i < 0 {
		return nil
	}
	fault := a.faults[i]
	a.faults = slices.Delete(a.faults, i, i+1)
	return &fault
}

// addOtherFaults tells the faults that no layer has taken, such as those of a rule that doctor has never heard of.
// Pods and labels fail with the nodes and the CCM, so those faults are told only while these are healthy.
func (a *analysis) addOtherFaults() {
	unhealthy := len(a.explained) > 0 || a.pathCut || a.noEgress || a.halted || a.ccm != nil
	for _, fault := range a.faults {
		follows := fault.Code == api.WorkloadNotReady || fault.Code == api.NodeUnlikePool
		if follows && (unhealthy || fault.Subject == cluster.PartCCM) {
			continue
		}
		fault.Subject = cmp.Or(fault.Subject, "cluster "+a.name)
		a.add(&Finding{Finding: fault})
	}
}

// analyzeLogin takes a cloud that cannot be read as a mere gap, unless a login was
// refused or the cluster's file depends on it.
func (a *analysis) analyzeLogin() {
	switch {
	case a.cloudErr == nil:
	case isRevoked(a.cloudErr):
		a.add(fromError(api.LoginRefused, "cloud login", a.cloudErr,
			"The credential may be revoked or expired. Put a new one into clouds.yaml."))
	case a.Spec != nil:
		a.add(fromError(api.CloudUnreachable, "cloud", a.cloudErr,
			"Check the way from this machine to the cloud's APIs. For a slow cloud, raise --probe-timeout."))
	}
}

// either picks the next step for a cluster with a file, or for one built elsewhere.
func (a *analysis) either(own, foreign string) string {
	if a.Spec != nil {
		return own
	}
	return foreign
}

// byName returns all nodes, also those whose servers have failed, but no scaled one on its way in or out.
func (f *facts) byName() []*cluster.Node {
	return slices.DeleteFunc(cluster.ByName(f.All()), (*cluster.Node).InFlux)
}

func (f *facts) controlPlanes() []*cluster.Node {
	return slices.DeleteFunc(f.byName(), func(node *cluster.Node) bool { return !node.ControlPlane })
}
