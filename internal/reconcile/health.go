package reconcile

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/store/userconfig"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Drift is how a cluster differs from its file.
type Drift struct {
	// Changes are those that Up would make.
	Changes []Change `json:"changes"`
	// Problem says why the two could not be compared, or why Up would refuse.
	Problem string `json:"problem,omitempty"`
}

// Etcd is etcd's health by its own member list.
type Etcd struct {
	// Quorum is false also if Problem says why the list could not be read.
	Quorum  bool          `json:"quorum"`
	Members []etcd.Member `json:"members"`
	// NotJoined names the control planes that have a server, and are no member.
	NotJoined []string `json:"notJoined,omitempty"`
	Problem   string   `json:"problem,omitempty"`
}

// Certificate is one that does not renew itself.
type Certificate struct {
	// Name is talosCA, kubernetesCA, etcdCA, aggregatorCA, kubeconfig or talosconfig.
	Name    string    `json:"name"`
	Expires time.Time `json:"expires"`
}

func (s *Status) addCertificate(name string, expires time.Time) {
	if !expires.IsZero() {
		s.Certificates = append(s.Certificates, Certificate{Name: name, Expires: expires})
	}
}

func (s *Status) addCertificatesIn(folder *state.Store) error {
	for _, ca := range authoritiesOf(folder.Secrets.Certs) {
		s.addCertificate(ca.id, userconfig.Expiry(ca.data))
	}
	kubeconfig, err1 := folder.Read(state.Kubeconfig)
	talosconfig, err2 := folder.Read(state.Talosconfig)
	s.addCertificate(state.Kubeconfig, userconfig.KubeconfigExpiry(kubeconfig))
	s.addCertificate(state.Talosconfig, userconfig.TalosconfigExpiry(talosconfig))
	return errors.Join(err1, err2)
}

func (s *Status) addCertificatesOf(config *rest.Config) {
	expiry := func(data []byte, path string) time.Time {
		if len(data) == 0 && path != "" {
			data, _ = os.ReadFile(path) // The connection says why it cannot be read.
		}
		return userconfig.Expiry(data)
	}
	s.addCertificate("kubernetesCA", expiry(config.CAData, config.CAFile))
	s.addCertificate(state.Kubeconfig, expiry(config.CertData, config.CertFile))
}

// readHealth asks Kubernetes and Talos side by side, as either may keep silent.
func (c *Cluster) readHealth(ctx context.Context, s *Status, folder *state.Store, observed *infra.Observed, kubeClient *kube.Client) error {
	scope := cluster.Scope{Cloud: observed, Talos: true, Kube: true, Changes: true, Workloads: true}
	nodes := cluster.Observe(ctx, c.Via(cluster.RouteOf(folder.Secrets, observed)), scope)
	err := ctx.Err()
	if err != nil {
		return err
	}
	s.read(ctx, kubeClient, nodes)
	s.addVersions(nodes)
	s.Drift = &Drift{Changes: []Change{}}
	if err := checkAuthorities(folder.Secrets, nodes, false); err != nil {
		s.Drift.Problem = err.Error()
		if s.Reason, _, _ = strings.Cut(err.Error(), "\n"); s.State == StateRunning {
			s.State = StateDegraded
		}
	}
	s.addEtcd(nodes)
	s.addStages(nodes)
	if s.State != StateUnreachable {
		if s.Credential, err = ccm.Inspect(ctx, kubeClient, observed.Session); err != nil {
			s.Credential = &ccm.InUse{State: ccm.CredentialUnknown, Problem: err.Error()}
		} else if s.Credential != nil && s.Credential.State == ccm.CredentialRefused {
			s.degrade("Keystone refuses the cluster's credential")
		}
	}
	if s.State != StateUnreachable {
		s.addFaults(faultsOf(nodes))
	}
	switch {
	case s.Drift.Problem != "":
	case s.State == StateUnreachable || nodes.TalosErr != nil:
		s.Drift.Problem = "the cluster does not answer"
	default:
		in := Input{Target: c.Target, Identity: IdentityOf(folder, observed), Observed: observed, State: nodes, Intent: Intent{Until: Installed}}
		plan, err := NewPlan(ctx, in)
		if plan != nil {
			s.Drift.Changes = plan.Summary.Changes
			s.addFaults(slices.DeleteFunc(plan.Summary.Faults, func(f api.Finding) bool { return f.Code != api.InvalidConfig }), nil)
		}
		if err != nil {
			s.Drift.Problem = err.Error()
		}
	}
	return nil
}

func (s *Status) addFaults(faults []api.Finding, err error) {
	s.Faults = append(s.Faults, faults...)
	if len(faults) > 0 {
		s.degrade(faults[0].String())
	} else if err != nil {
		s.degrade("its workloads cannot be read: " + err.Error())
	}
}

func (s *Status) addEtcd(nodes *cluster.State) {
	s.Etcd = &Etcd{Members: append([]etcd.Member{}, nodes.Etcd.Value...), Quorum: nodes.Etcd.Value.HasQuorum(), NotJoined: nodes.OutsideEtcd()}
	switch {
	case nodes.TalosErr != nil:
		s.Etcd.Problem = "the Talos API does not answer: " + nodes.TalosErr.Error()
	case nodes.Etcd.Err != nil:
		s.Etcd.Problem = nodes.Etcd.Err.Error()
		s.degrade(s.Etcd.Problem)
	case nodes.Etcd.Value.Unhealthy() != "":
		s.degrade(nodes.Etcd.Value.Unhealthy())
	case len(s.Etcd.NotJoined) > 0:
		s.degrade("the control plane " + s.Etcd.NotJoined[0] + " is no member of etcd")
	}
}

// addVersions gives the cluster the lowest versions that run, as an upgrade may be half done.
func (s *Status) addVersions(nodes *cluster.State) {
	var talos, kubernetes []string
	for i, node := range s.Nodes {
		if found := nodes.Node(node.Name); found != nil && found.Talos.Err == nil {
			s.Nodes[i].TalosVersion, talos = found.Talos.Value.Version, append(talos, found.Talos.Value.Version)
			kubernetes = slices.AppendSeq(kubernetes, maps.Values(machineconfig.ComponentsOf(found.Talos.Value.Config)))
		}
	}
	s.TalosVersion, s.KubernetesVersion = cmp.Or(roll.Lowest(talos), s.TalosVersion), cmp.Or(roll.Lowest(kubernetes), s.KubernetesVersion)
}
