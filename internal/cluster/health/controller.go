package health

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog/release"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// launchTime is how long a NodeClaim may fail to get a server. Karpenter gives it up after five minutes.
const launchTime = time.Minute

func controllerLog(s *cluster.State) string {
	if s.Spec != nil && s.Spec.Controller.External {
		return "the controller's log"
	}
	return "`kubectl logs -n " + release.ControllerNamespace + " deployment/" + release.Controller + "`"
}

// ControllerDown returns why no controller is at work, or nil if one is or none is meant to be.
func ControllerDown(s *cluster.State) *api.Finding {
	c := s.Controller.Value
	if c == nil {
		return nil
	}
	finding := &api.Finding{Code: api.ControllerDown, Subject: cluster.PartController, Next: "Read " + controllerLog(s) + "."}
	workload := pick.First(s.Workloads.Value, func(w cluster.Workload) bool { return w.Part == cluster.PartController })
	switch {
	// Another Karpenter may have made the nodes of a cluster that was built elsewhere.
	case c.Settings == "" && (s.Spec == nil || !s.Spec.NeedsController()):
		return nil
	case c.Settings == "":
		finding.Cause, finding.Next = "the file needs it, and it is not installed", "Run `up`."
	case workload != nil && workload.Pending != "":
		finding.Cause = workload.Pending
		finding.Next = "Look at `kubectl get pods,events -n " + release.ControllerNamespace + "`, and read " + controllerLog(s) + "."
	case !c.Leading:
		finding.Cause = "none renews the lease " + controllerconfig.Namespace + "/" + controllerconfig.LeaderLease
		if s.Spec != nil && s.Spec.Controller.External {
			finding.Next = "The file says that it runs outside the cluster. Start `" + release.Controller + " --kubeconfig FILE`."
		}
	default:
		return nil
	}
	return finding
}

// Controller returns what keeps the controller from its work. The reports of one that is down are stale, and are left out.
func Controller(s *cluster.State) []api.Finding {
	if err := s.Controller.Err; err != nil && !errors.Is(err, cluster.ErrNotAsked) {
		return []api.Finding{{Code: api.CouldNotRun, Subject: cluster.PartController, Cause: "its state cannot be read: " + err.Error(), Next: "Run it again."}}
	}
	if down := ControllerDown(s); down != nil {
		return []api.Finding{*down}
	}
	if s.Controller.Value == nil || s.Controller.Value.Settings == "" {
		return nil
	}
	if failing := settingsNotApplied(s); len(failing) > 0 {
		return failing
	}
	return apply(s, classesNotReady, shortages, launchesFailing, nodesNotJoining, repairsHeld)
}

func settingsNotApplied(s *cluster.State) []api.Finding {
	c := s.Controller.Value
	finding := api.Finding{Code: api.ControllerFailing, Subject: cluster.PartController}
	switch {
	case c.Applied == nil || c.Applied.Checksum != c.Settings:
		finding.Cause, finding.Next = "it has not applied its settings", "If it stays so, read "+controllerLog(s)+"."
	case c.Applied.Error != "":
		finding.Cause = "it cannot work with its settings: " + c.Applied.Error
		finding.Next = "Run `up` with a login that works, which replaces a credential that the cloud refuses. Otherwise read " + controllerLog(s) + "."
	default:
		return nil
	}
	return []api.Finding{finding}
}

func classSubject(class cluster.NodeClass) string { return "node class " + class.Name }

// classesNotReady leaves out a class that the controller has not looked at yet.
func classesNotReady(s *cluster.State) []api.Finding {
	var findings []api.Finding
	for _, class := range s.Controller.Value.Classes {
		conditions := class.Status.Conditions
		ready := conditions.Get("Ready")
		if ready.Status != metav1.ConditionFalse {
			continue
		}
		// Ready may only name the conditions that it sums up.
		why := cmp.Or(pick.First(conditions, func(c metav1.Condition) bool { return c.Type != ready.Type && c.Status == metav1.ConditionFalse }), &ready)
		findings = append(findings, api.Finding{
			Code: api.NodeClassNotReady, Subject: classSubject(class), Cause: "it gets no new nodes: " + cmp.Or(why.Message, why.Reason),
			Next: "Correct the pool in the file and run `up`, or correct the class if it is your own.",
		})
	}
	return findings
}

// shortages tells each of the cloud's refusals once for a class, with all the flavors and zones that it holds for.
func shortages(s *cluster.State) []api.Finding {
	var findings []api.Finding
	for _, class := range s.Controller.Value.Classes {
		var refusals []controllerconfig.Shortage
		places := map[controllerconfig.Shortage][]string{}
		for _, shortage := range class.Status.Shortages {
			refusal := controllerconfig.Shortage{Reason: shortage.Reason, Message: shortage.Message}
			if places[refusal] == nil {
				refusals = append(refusals, refusal)
			}
			places[refusal] = append(places[refusal], strings.TrimSuffix(shortage.Flavor+" in zone "+shortage.Zone, " in zone "))
		}
		for _, refusal := range refusals {
			code, cause, next := explainShortage(refusal.Reason)
			findings = append(findings, api.Finding{
				Code: code, Subject: classSubject(class), Cause: fmt.Sprintf("%s flavor %s: %s", cause, problem.List(places[refusal]), refusal.Message),
				Next: next + " The controller tries again by itself.",
			})
		}
	}
	return findings
}

func explainShortage(reason string) (code api.Code, cause, next string) {
	switch code := api.Code(reason); code {
	case api.QuotaExceeded:
		return code, "a quota leaves no room for", "Free some of the quota, have it raised, or lower autoscale.max."
	case api.NoValidHost:
		return code, "Nova has found no host for",
			"Give the pool more autoscale.flavors or zones, or softer anti-affinity, or ask the cloud's operator for capacity."
	}
	return api.ServerError, "Nova could not build a server of", "Fix what Nova names, or ask the cloud's operator."
}

// launchesFailing finds the NodeClaims that the cloud refuses for another reason than a lack of room.
func launchesFailing(s *cluster.State) []api.Finding {
	var findings []api.Finding
	for _, claim := range s.Controller.Value.Claims {
		launched := claim.Status.Conditions.Get("Launched")
		failed := launched.Status != metav1.ConditionTrue && launched.Reason != "" && launched.Reason != "AwaitingReconciliation"
		if failed && claim.DeletionTimestamp == nil && s.Time.Sub(claim.CreationTimestamp.Time) > launchTime {
			findings = append(findings, api.Finding{
				Code: api.ServerError, Subject: "NodeClaim " + claim.Name, Cause: "it gets no server: " + launched.Message,
				Next: "Run `up`, which renews what the pool's nodes are built from. Otherwise read " + controllerLog(s) + ".",
			})
		}
	}
	return findings
}

// nodesNotJoining outlasts the nodes themselves, which Karpenter deletes when they do not join.
func nodesNotJoining(s *cluster.State) []api.Finding {
	var findings []api.Finding
	for _, pool := range s.Controller.Value.NodePools {
		if pool.Status.Conditions.Get("NodeRegistrationHealthy").Status == metav1.ConditionFalse {
			findings = append(findings, api.Finding{
				Code: api.NodeMissing, Subject: "NodePool " + pool.Name, Cause: "its latest nodes were given up, as they did not join the cluster",
				Next: "Read the next one's boot with `talosctl openstack node console NAME`. This clears once new nodes join.",
			})
		}
	}
	return findings
}

func repairsHeld(s *cluster.State) []api.Finding {
	report := s.Controller.Value.Repair
	if report == nil {
		return nil
	}
	var findings []api.Finding
	for _, held := range report.Held {
		findings = append(findings, api.Finding{
			Code: api.RepairHeld, Subject: held.Node, Cause: "the controller does not replace it: " + held.Message,
			Next: adviceOnHeld(s, held),
		})
	}
	return findings
}

func adviceOnHeld(s *cluster.State, held controllerconfig.HeldNode) string {
	switch held.Reason {
	case controllerconfig.HeldLeaseHeld, controllerconfig.HeldRetrying, controllerconfig.HeldCallFailed, controllerconfig.HeldServerBusy:
		return "The controller tries again by itself. If it stays so, read " + controllerLog(s) + "."
	case controllerconfig.HeldTooManyUnhealthy, controllerconfig.HeldControlPlaneDown:
		return "Replace nothing yet: so many failures point to the network or the control planes. `doctor` looks for the cause."
	case controllerconfig.HeldChanging, controllerconfig.HeldNoSuccessor:
		return "Run `up`."
	}
	return "Bring the node back, or replace it yourself with " + replaceCommand(held.Node) + "."
}

// settledScaledNodes leaves out those that are on their way in or out, and not overdue.
func settledScaledNodes(s *cluster.State) []*cluster.Node {
	return slices.DeleteFunc(cluster.ByName(s.Scaled()), (*cluster.Node).InFlux)
}

// scaledNodeStuck finds a scaled node that has been starting or leaving for too long.
func scaledNodeStuck(s *cluster.State, node *cluster.Node) *api.Finding {
	if !node.Scaled.Stuck {
		return nil
	}
	finding := &api.Finding{Code: api.NodeStuck, Subject: node.Name}
	if node.Scaled.Phase == api.PhaseLeaving {
		finding.Cause = "the controller is removing it, and that does not end"
		finding.Next = "`kubectl describe node/" + node.Name + " nodeclaim/" + node.Scaled.Claim + "` names what holds it, " +
			"such as local data, a PodDisruptionBudget or a pod with " + kube.DoNotDisrupt + "."
		return finding
	}
	lack := cmp.Or(serverDown(s, node), nodeNotReady(s, node), noProviderID(s, node), &api.Finding{Cause: "it still has a startup taint, or lacks a resource"})
	finding.Cause = "it does not finish starting: " + lack.Cause
	finding.Next = "Read `talosctl openstack node console " + node.Name + "` and `kubectl describe nodeclaim " + node.Scaled.Claim + "`."
	return finding
}
