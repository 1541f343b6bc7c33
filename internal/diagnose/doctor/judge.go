package doctor

import "slices"

// verdict gathers findings from the cloud upwards, so that each layer can tell
// whether one below it already explains what it sees.
type verdict struct {
	findings []Finding
	// explained holds the machines that have a finding. One each is enough.
	explained map[string]bool
	// pathCut says that traffic to or among the nodes is blocked, and noEgress that from them.
	pathCut, noEgress bool
	// etcdCut says that etcd's members cannot reach each other.
	etcdCut bool
	// planeDown says that a control plane has a fault, and halted that etcd or the API has.
	planeDown, halted bool
	// refusals are told unless a server's fault is their cause, and last only if nothing else is.
	refusals []Finding
	last     *Finding
}

func (v *verdict) add(f Finding) { v.findings = append(v.findings, f) }

func (v *verdict) cut(f Finding) {
	v.add(f)
	v.pathCut = true
}

func (v *verdict) halt(f Finding) {
	v.add(f)
	v.halted = true
}

func (v *verdict) has(codes ...Code) bool {
	return slices.ContainsFunc(v.findings, func(f Finding) bool { return slices.Contains(codes, f.Code) })
}

// about records a machine's first finding. f may be nil.
func (v *verdict) about(m *machine, f *Finding) {
	if f == nil || v.explained[m.name] {
		return
	}
	if !m.answered() && (m.asked || !m.ready) {
		f.Console = tail(m.console)
	}
	v.explained[m.name], v.planeDown = true, v.planeDown || m.controlPlane
	v.add(*f)
}

func (e *collector) judge() []Finding {
	v := &verdict{explained: map[string]bool{}}
	e.judgeLogin(v)
	for _, m := range e.machines {
		v.about(m, e.judgeServer(m))
	}
	serverFault := len(v.explained) > 0
	e.judgeBalancers(v)
	if e.Own == nil {
		e.judgeSite(v)
	} else if e.Cloud != nil {
		e.judgePlan(v)
	}
	e.judgeCaller(v)
	e.judgeMachines(v)
	e.judgeKubernetes(v)
	e.judgeWorkloads(v)

	if !serverFault {
		v.findings = append(v.findings, v.refusals...)
	}
	if v.last != nil && len(v.findings) == 0 {
		v.add(*v.last)
	}
	return v.findings
}

// judgeLogin takes a cloud that cannot be read as a mere gap, unless a login was
// refused or the cluster's file depends on it.
func (e *collector) judgeLogin(v *verdict) {
	switch {
	case e.Cloud != nil:
	case isRevoked(e.CloudErr):
		v.add(fromError(LoginRefused, "cloud login", e.CloudErr, "The credential may be revoked or expired. Put a new one into clouds.yaml."))
	case e.Own != nil:
		v.add(fromError(CloudUnreachable, "cloud", e.CloudErr, "Check the way from this machine to the cloud's APIs. For a slow cloud, raise --probe-timeout."))
	}
}

func (e *collector) judgeMachines(v *verdict) {
	for _, m := range e.machines {
		if f := e.judgeBoot(m); f != nil && (!v.noEgress || !slices.Contains([]Code{NoDNS, NoTimeSync, ImagePullFailed}, f.Code)) {
			v.about(m, f)
		}
	}
	for _, m := range e.controlPlanes() {
		if !v.pathCut {
			v.about(m, e.judgeSilence(m))
		}
	}
	e.judgeEtcd(v)
	// A worker gets its certificate from a control plane that works, and is asked through one.
	served := slices.ContainsFunc(e.machines, func(m *machine) bool { return m.services["etcd"].Healthy }) || len(e.controlPlanes()) == 0
	for _, m := range e.machines {
		if served && !v.pathCut {
			v.about(m, e.judgeSilence(m))
			v.about(m, judgeServices(m))
			v.about(m, judgeStage(m))
		}
	}
}
