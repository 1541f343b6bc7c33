package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Report is a diagnosis. People script against its JSON form.
type Report struct {
	Cluster string `json:"cluster"`
	// Findings come root causes first. What another finding explains is left out.
	Findings    []Finding `json:"findings"`
	Examined    []string  `json:"examined"`
	NotExamined []Gap     `json:"notExamined"`

	// files is the raw material for a bundle, by path.
	files  map[string]string
	redact func(string) string
}

// Finding is a finding with what doctor has seen of it.
type Finding struct {
	api.Finding
	// Evidence quotes what the cloud or the cluster said.
	Evidence []string `json:"evidence,omitempty"`
	// Console is the end of the console log of the first node in Subject, if it did not answer.
	Console []string `json:"console,omitempty"`
}

// Gap is something of which nothing is known, good or bad.
type Gap struct {
	Area   string `json:"area"`
	Reason string `json:"reason"`
}

func finding(code api.Code, subject, cause, next string, evidence ...string) *Finding {
	return &Finding{Finding: api.Finding{Code: code, Subject: subject, Cause: cause, Next: next}, Evidence: evidence}
}

// fromError makes a finding of an error. The error's own next step wins over next.
func fromError(code api.Code, subject string, err error, next string) *Finding {
	return finding(code, subject, problem.Cause(err), cmp.Or(problem.NextStep(err), next))
}

// arrange orders the findings, and tells a fault of many nodes once.
func arrange(findings []*Finding) []Finding {
	order := Codes()
	rank := func(f *Finding) uint { return uint(slices.Index(order, f.Code)) } //nolint:gosec // A code unknown here goes last.
	slices.SortStableFunc(findings, func(a, b *Finding) int { return cmp.Compare(rank(a), rank(b)) })
	plain := xslices.Map(findings, func(f *Finding) api.Finding { return f.Finding })
	arranged := []Finding{}
	for _, merged := range api.MergeFindings(plain) {
		arranged = append(arranged, withEvidence(merged, findings))
	}
	return arranged
}

// withEvidence gives a merged finding all the evidence of the first that went into it, and some of the others'.
func withEvidence(merged api.Finding, findings []*Finding) Finding {
	const mostEvidence = 5
	alike := xslices.Filter(findings, func(f *Finding) bool { return api.Alike(f.Finding, merged) })
	whole := Finding{Finding: merged, Evidence: slices.Clone(alike[0].Evidence), Console: alike[0].Console}
	for _, f := range alike[1:] {
		for _, line := range f.Evidence {
			if len(whole.Evidence) < mostEvidence && !slices.Contains(whole.Evidence, line) {
				whole.Evidence = append(whole.Evidence, line)
			}
		}
	}
	return whole
}

// clean makes text from outside fit to show: on one line, short, and without secrets.
func (r *Report) clean() {
	const longest = 600
	line := func(text *string) {
		*text = strings.Join(strings.Fields(r.redact(*text)), " ")
		if len(*text) > longest {
			*text = strings.ToValidUTF8((*text)[:longest], "") + "…"
		}
	}
	for i := range r.Findings {
		f := &r.Findings[i]
		line(&f.Cause)
		line(&f.Next)
		for _, lines := range [][]string{f.Evidence, f.Console} {
			for j := range lines {
				line(&lines[j])
			}
		}
	}
	for i := range r.NotExamined {
		line(&r.NotExamined[i].Reason)
	}
}

// String is the report as people read it.
func (r *Report) String() string {
	var text strings.Builder
	for _, f := range r.Findings {
		fmt.Fprintf(&text, "✗ %s: %s [%s]\n", f.Subject, f.Cause, f.Code)
		for _, line := range f.Evidence {
			fmt.Fprintf(&text, "    %s\n", line)
		}
		if len(f.Console) > 0 {
			fmt.Fprintf(&text, "    The console log ends:\n    | %s\n", strings.Join(f.Console, "\n    | "))
		}
		fmt.Fprintf(&text, "  Next: %s\n\n", f.Next)
	}
	if len(r.Findings) == 0 && len(r.Examined) > 0 {
		fmt.Fprintf(&text, "No fault found in: %s.\n", strings.Join(r.Examined, ", "))
	}
	if len(r.NotExamined) > 0 {
		text.WriteString("Not examined:\n")
	}
	for _, gap := range r.NotExamined {
		fmt.Fprintf(&text, "  ? %s: %s\n", gap.Area, gap.Reason)
	}
	return strings.TrimRight(text.String(), "\n")
}

// Codes lists the codes that doctor knows, causes before what they lead to. That of a new health rule goes last.
func Codes() []api.Code {
	return []api.Code{
		api.LoginRefused, api.CloudUnreachable, api.ClusterStopped,
		api.NoValidHost, api.ServerError, api.ServerDown, api.ServerBuilding, api.ServerMissing,
		api.NoRoute, api.LoadBalancerError, api.LoadBalancerPending, api.LoadBalancerBroken,
		api.FloatingIPDetached, api.PortClosed, api.CallerNotAllowed, api.AccessRefused,
		api.BootFailed, api.InvalidConfig, api.NoConfig, api.NoDNS, api.NoTimeSync, api.ImagePullFailed, api.NoNodeIP, api.NodeSilent,
		api.NotBootstrapped, api.EtcdNoQuorum, api.EtcdMemberDown, api.EtcdStaleMember, api.ServiceUnhealthy, api.BootUnfinished, api.APIUnreachable,
		api.CredentialRevoked, api.NoCCM, api.CCMFailing,
		api.NoNodes, api.NodeMissing, api.ServerNotFound, api.WrongRegion, api.DuplicateServerName, api.NameMismatch,
		api.WrongProviderID, api.DuplicateProviderID, api.NodeIPMismatch, api.NotPatched, api.Uninitialized, api.NodeNotReady,
		api.ControllerDown, api.ControllerFailing, api.NodeClassNotReady, api.QuotaExceeded, api.NodeStuck, api.RepairHeld,
		api.BackupOverdue, api.BackupFailing,
		api.NodeUnlikePool, api.WorkloadNotReady, api.ServiceNotBalanced, api.PlanRefused, api.Drifted, api.Unfinished,
	}
}
