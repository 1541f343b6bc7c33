package reconcile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"

	"github.com/openstack-talos/openstack-talos/internal/catalog/firewall"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/restore"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// bootstrapped is the observation of a cluster whose etcd has run.
func bootstrapped(servers ...infra.Server) *infra.Observed {
	description := owner.ID{Name: "demo", ClusterID: "0123456789abcdef"}.With("role", firewall.Nodes)
	group := groups.SecGroup{Description: description, Tags: []string{"bootstrap-done"}}
	return &infra.Observed{SecurityGroups: []groups.SecGroup{group}, Servers: servers}
}

func TestTheIntentPicksTheComponents(t *testing.T) {
	stored := Identity{Store: &state.Store{}}
	running := func(intent Intent) basis {
		return basis{Input: Input{Identity: stored, Observed: bootstrapped(), Intent: intent}, decision: &roll.Decision{}}
	}
	const kubernetes = " userConfigs kubernetesAPI registration labels"
	for name, c := range map[string]struct {
		basis basis
		// want leaves out what every plan has: three components at the start, and releases at the end.
		want string
		// controller says that it follows the releases.
		controller bool
	}{
		"a new cluster": {
			basis: basis{Input: Input{Observed: &infra.Observed{}}}, controller: true,
			want: "etcdBootstrap newMembers stateLocation" + kubernetes + " joins",
		},
		"only the servers of a new cluster": {
			basis: basis{Input: Input{Observed: &infra.Observed{}, Intent: Intent{Until: api.Active}}},
			want:  "stateLocation userConfigs",
		},
		"a running cluster": {
			basis: running(Intent{}), controller: true,
			want: "nodes stuckMembers recipients stateLocation allowLists" + kubernetes,
		},
		"a running cluster without Kubernetes": {
			basis: running(Intent{Until: api.Active}),
			want:  "nodes stuckMembers recipients stateLocation allowLists userConfigs",
		},
		"one node": {
			basis: running(Intent{Until: api.Provisioned, Request: roll.Request{Node: "demo-cp-abcde", Action: api.NodeReboot}}),
			want:  "nodes recipients stateLocation allowLists" + kubernetes,
		},
		"a restore into an empty project bootstraps no empty etcd": {
			basis: basis{Input: Input{Observed: &infra.Observed{}, Intent: Intent{Until: api.Provisioned}}, restore: &restore.Decision{}},
			want:  "newMembers stateLocation" + kubernetes + " joins restoration",
		},
		"only the cloud of a running cluster": {
			basis: basis{Input: Input{Identity: stored, Observed: bootstrapped(), Intent: Intent{Until: api.Active, CloudOnly: true}}},
			want:  "recipients stateLocation userConfigs",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var names []string
			for _, component := range components(&c.basis, helmReleases{}, nil, nil) {
				_, name, _ := strings.Cut(fmt.Sprintf("%T", component), ".")
				names = append(names, name)
			}
			got, want := strings.Join(names, " "), "images authorities infrastructure "+c.want+" helmReleases"
			if c.controller {
				want += " inClusterController fileRecord"
			}
			if got != want {
				t.Errorf("got  %s\nwant %s", got, want)
			}
		})
	}
}

// A phase is found by its method, so one whose signature is wrong would be left out without a word.
var (
	_ = []checker{infrastructure{}, helmReleases{}, &inClusterController{}, &fileRecord{}, readerReleases{}}
	_ = []differ{nodes{}, &stuckMembers{}, helmReleases{}, &inClusterController{}, readerNodes{}, readerReleases{}}
	_ = []renderer{helmReleases{}, readerReleases{}}
)
