package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/talos"
)

// The areas that a report lists as examined or not.
const (
	areaServers    = "servers"
	areaNetwork    = "network"
	areaConsoles   = "console logs"
	areaTalos      = "Talos services"
	areaEtcd       = "etcd"
	areaNodes      = "Nodes"
	areaProviderID = "ProviderIDs"
	areaCCM        = cluster.PartCCM
	areaCredential = "the CCM's credential"
	areaWorkloads  = "CSI driver, CNI and add-ons"
	areaServices   = "Services"
	areaController = cluster.PartController
)

// coverage gathers what the probes leave beside their facts. It is safe for concurrent use.
type coverage struct {
	mu    sync.Mutex
	areas map[string]error
	// files go into the bundle, by path, and secrets are hidden in it.
	files   map[string]string
	secrets []string
}

// note records that areas were examined, or why not. A gap is never overwritten.
func (c *coverage) note(err error, areas ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, area := range areas {
		c.areas[area] = cmp.Or(c.areas[area], err)
	}
}

// keep sets a file aside for the bundle.
func (c *coverage) keep(path, text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.files[path] = text
}

// hide keeps secrets out of the report and the bundle.
func (c *coverage) hide(secrets ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.secrets = append(c.secrets, secrets...)
}

// summary lists the areas that were noted. Gaps with the same reason become one.
func (c *coverage) summary() (examined []string, gaps []Gap) {
	examined, gaps = []string{}, []Gap{}
	for _, area := range []string{
		areaServers, areaNetwork, areaConsoles, areaTalos, areaEtcd, areaNodes, areaProviderID, areaCCM, areaCredential, areaWorkloads, areaServices,
		areaController,
	} {
		err, noted := c.areas[area]
		if !noted {
			continue
		}
		if err == nil {
			examined = append(examined, area)
		} else if same := pick.First(gaps, func(gap Gap) bool { return gap.Reason == reason(err) }); same != nil {
			same.Area += ", " + area
		} else {
			gaps = append(gaps, Gap{Area: area, Reason: reason(err)})
		}
	}
	return examined, gaps
}

func reason(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		return "no answer in time"
	}
	return talos.Reason(err)
}

// gapOf is the error for an area in which some nodes could not be asked.
func gapOf(failed map[string]error) error {
	names := slices.Sorted(maps.Keys(failed))
	if len(names) == 0 {
		return nil
	}
	who := names[0]
	if len(names) > 1 {
		who += fmt.Sprintf(" and %d more", len(names)-1)
	}
	return fmt.Errorf("%s: %s", who, reason(failed[names[0]]))
}
