package releases

import (
	"context"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
)

// Edits are what the file is known to change in the releases of a cluster that may not be asked.
type Edits struct {
	CCM, CSI bool
	// NewCSI says that the last run had the driver turned off.
	NewCSI bool
	// Work is that for the CNI and the add-ons.
	Work []*addons.Work
}

// CheckAsReader is Check without the credential, which a reader's login could not give.
func (s *Set) CheckAsReader(ctx context.Context) (err error) {
	if !s.Install {
		return nil
	}
	// The entry that the file names is an administrator's.
	in, target, file := s.Input, *s.Target, *s.Target.Spec
	file.CCM.CredentialCloud, target.Spec, in.Target = "", &file, &target
	if s.options, err = in.CCMOptions(); err != nil {
		return err
	}
	return s.checkCSI(ctx)
}

// Estimate takes the place of Compare and Render for a running cluster whose releases may not be read.
// An edit counts as disruptive, as only the release could tell that it is not.
func (s *Set) Estimate(edits Edits) {
	s.client = &kube.Client{} // It says that the cluster exists. No step of this plan is run.
	file := s.Target.Spec
	if edits.CCM {
		s.ccm.Action, s.ccm.Detail, s.ccm.Disruptive = graph.Update, addons.Edited, true
	}
	switch {
	case file.GitOps.Managed:
		return
	case edits.CSI && file.CSI.Off():
		s.csi.Action, s.csi.Detail, s.csi.Disruptive = graph.Delete, "the file turns it off", true
	case edits.CSI && edits.NewCSI:
		s.csi.Action = graph.Create
	case edits.CSI:
		s.csi.Action, s.csi.Detail, s.csi.Disruptive = graph.Update, addons.Edited, true
	}
	s.work = edits.Work
}
