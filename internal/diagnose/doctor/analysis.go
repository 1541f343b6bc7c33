package doctor

import (
	"slices"

	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// analysis gathers findings from the cloud upwards, so that each layer can tell
// whether one below it already explains what it sees.
type analysis struct {
	findings []api.Finding
	// explained holds the machines that have a finding. One each is enough.
	explained map[string]bool
	// pathCut says that traffic to or among the nodes is blocked, and noEgress that from them.
	pathCut, noEgress bool
	// etcdCut says that etcd's members cannot reach each other.
	etcdCut bool
	// planeDown says that a control plane has a fault, and halted that etcd or the API has.
	planeDown, halted bool
	// refusals are told unless a server's fault is their cause, and last only if nothing else is.
	refusals []api.Finding
	last     *api.Finding
}

func (a *analysis) add(f api.Finding) { a.findings = append(a.findings, f) }

func (a *analysis) cut(f api.Finding) {
	a.add(f)
	a.pathCut = true
}

func (a *analysis) halt(f api.Finding) {
	a.add(f)
	a.halted = true
}

func (a *analysis) has(codes ...api.Code) bool {
	return slices.ContainsFunc(a.findings, func(f api.Finding) bool { return slices.Contains(codes, f.Code) })
}

// about records a machine's first finding. f may be nil.
func (a *analysis) about(m *machine, f *api.Finding) {
	if f == nil || a.explained[m.name] {
		return
	}
	if !m.answered() && (m.asked || !m.ready) {
		f.Console = tail(m.console)
	}
	a.explained[m.name], a.planeDown = true, a.planeDown || m.controlPlane
	a.add(*f)
}

func (e *collector) analyze() []api.Finding {
	a := &analysis{explained: map[string]bool{}}
	e.analyzeLogin(a)
	for _, m := range e.machines {
		a.about(m, e.analyzeServer(m))
	}
	serverFault := len(a.explained) > 0
	e.analyzeBalancers(a)
	if e.Own == nil {
		e.analyzeInventory(a)
	} else if e.Cloud != nil {
		e.analyzePlan(a)
	}
	e.analyzeCaller(a)
	e.analyzeMachines(a)
	e.analyzeKubernetes(a)
	e.analyzeWorkloads(a)

	if !serverFault {
		a.findings = append(a.findings, a.refusals...)
	}
	if a.last != nil && len(a.findings) == 0 {
		a.add(*a.last)
	}
	return a.findings
}

// analyzeLogin takes a cloud that cannot be read as a mere gap, unless a login was
// refused or the cluster's file depends on it.
func (e *collector) analyzeLogin(a *analysis) {
	switch {
	case e.Cloud != nil:
	case isRevoked(e.CloudErr):
		a.add(fromError(api.LoginRefused, "cloud login", e.CloudErr, "The credential may be revoked or expired. Put a new one into clouds.yaml."))
	case e.Own != nil:
		a.add(fromError(api.CloudUnreachable, "cloud", e.CloudErr, "Check the way from this machine to the cloud's APIs. For a slow cloud, raise --probe-timeout."))
	}
}

func (e *collector) analyzeMachines(a *analysis) {
	for _, m := range e.machines {
		if f := e.analyzeBoot(m); f != nil && (!a.noEgress || !slices.Contains([]api.Code{api.NoDNS, api.NoTimeSync, api.ImagePullFailed}, f.Code)) {
			a.about(m, f)
		}
	}
	for _, m := range e.controlPlanes() {
		if !a.pathCut {
			a.about(m, e.analyzeSilence(m))
		}
	}
	e.analyzeEtcd(a)
	// A worker gets its certificate from a control plane that works, and is asked through one.
	served := slices.ContainsFunc(e.machines, func(m *machine) bool { return m.services["etcd"].Healthy }) || len(e.controlPlanes()) == 0
	for _, m := range e.machines {
		if served && !a.pathCut {
			a.about(m, e.analyzeSilence(m))
			a.about(m, analyzeServices(m))
			a.about(m, analyzeStage(m))
		}
	}
}
