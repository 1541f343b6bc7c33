package etcd

import (
	"strconv"
	"testing"

	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// members reads h as healthy, d as dead and l as a learner. They are named 0, 1 and so on.
func members(states string) Members {
	var list Members
	for i, state := range states {
		list = append(list, api.EtcdMember{Name: strconv.Itoa(i), Healthy: state == 'h', Learner: state == 'l'})
	}
	return list
}

func TestAWorkerNeedsOnlyAQuorum(t *testing.T) {
	for states, want := range map[string]bool{"h": true, "hh": true, "hhd": true, "hhhl": true, "hd": false, "hdd": false} {
		list := members(states)
		if remove, stop := list.AgainstRemoving("worker") == "", list.AgainstStopping("worker") == ""; remove != want || stop != want {
			t.Errorf("%s: got remove %v, stop %v", states, remove, stop)
		}
	}
}

func TestGatesKeepTheQuorum(t *testing.T) {
	for _, c := range []struct {
		states            string
		add, remove, stop bool // what may happen to member 0
	}{
		{"h", true, false, true},
		{"hh", true, true, false},
		{"hhh", true, true, true},
		{"hhd", false, false, false},
		{"dhh", false, true, true},
		{"dhd", false, false, false},
		{"dh", false, false, false},
		{"hhhl", false, false, false},
		{"lh", false, true, true},
		{"ddhhh", false, true, true},
		{"hhhhd", false, false, false},
	} {
		list := members(c.states)
		add, remove, stop := list.Unhealthy() == "", list.AgainstRemoving("0") == "", list.AgainstStopping("0") == ""
		if add != c.add || remove != c.remove || stop != c.stop {
			t.Errorf("%+v: got add %v, remove %v, stop %v", c, add, remove, stop)
		}
	}
}
