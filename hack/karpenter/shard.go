package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/flavors"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
)

// cleanUpLimit is the time for a spec's clean-up once its own has run out, and for the cloud to be rid of its nodes.
const cleanUpLimit = time.Minute

// Karpenter learns only every 30 seconds which nodes hold a buffer, and takes one that boots faster than that for empty.
// No real server does. These specs would see it.
var needsSlowBoot = regexp.MustCompile(`^CapacityBuffer .* should not (empty-consolidate|provision buffer capacity beyond)`)

// cluster is a lab with the suite's cluster.
type cluster struct {
	*lab.Lab
	// empty is what the cloud holds with no scaled node.
	empty string
}

// work runs specs until no ticket is left. One that went wrong may have left anything behind, so the next gets a new lab.
func (s *suite) work(ctx context.Context, shard int, specs []spec) (err error) {
	var c *cluster
	for _, one := range specs {
		if !s.take(one) {
			continue
		}
		if c == nil {
			if c, err = s.startCluster(ctx, s.file(one, "-lab")); err != nil {
				return err
			}
			defer c.Close()
		}
		r := s.runSpec(ctx, c, one)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		log.Printf("shard %d: %s %s in %s: %s %s", shard, one.id, r.State, r.Took.Round(time.Second), one.name, r.Damage)
		if err := s.store(one, r); err != nil {
			return err
		}
		if !r.good() {
			c.Close()
			c = nil
		}
	}
	return nil
}

func (s *suite) input(name string) string { return filepath.Join(s.root, "hack", "karpenter", name) }

func (s *suite) startCluster(ctx context.Context, logDir string) (_ *cluster, err error) {
	if err := os.RemoveAll(logDir); err != nil {
		return nil, err
	}
	c := &cluster{}
	if c.Lab, err = lab.Start(ctx, lab.Options{LogDir: logDir}); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	c.Simulator.LiftQuotas()
	admin, err := cloudview.Connect(ctx, c.CloudsFile, "lab-admin")
	if err != nil {
		return nil, err
	}
	defer admin.Close()
	// Some specs ask for 16 GiB.
	if err := flavors.Create(ctx, admin.Compute, flavors.CreateOpts{Name: "m1.xlarge", VCPUs: 16, RAM: 32 << 10, Disk: new(160)}).Err; err != nil {
		return nil, err
	}
	// The state folder lies beside the file.
	file, err := os.ReadFile(s.input("cluster.yaml"))
	if err == nil {
		err = os.WriteFile(filepath.Join(c.Dir, "cluster.yaml"), file, 0o600)
	}
	if err != nil {
		return nil, err
	}
	up := exec.CommandContext(ctx, filepath.Join(s.root, "bin", "kubectl-openstack_talos"), "up", "--yes", "--no-verify")
	// With a password, the controller gets a credential of its own, and so meets its access rules.
	up.Dir, up.Env = c.Dir, append(c.Env(), "OS_CLOUD=lab-password", "HOME="+c.Dir, "XDG_CACHE_HOME="+c.Dir, "XDG_CONFIG_HOME="+c.Dir)
	if output, err := up.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("up: %w; the lab's logs are in %s\n%s", err, logDir, output)
	}
	c.empty = c.machines()
	return c, nil
}

func (c *cluster) machines() string {
	return c.Simulator.Inventory().Only("server", "port", "volume").String()
}

func (s *suite) runSpec(ctx context.Context, c *cluster, one spec) result {
	output, err := os.Create(s.file(one, ".log"))
	if err != nil {
		return result{State: failed, Reason: err.Error()}
	}
	defer output.Close()
	fmt.Fprintf(output, "The controller's log is in %s.\n", filepath.Dir(c.LogFile))
	limit, starts := s.limit, len(c.Controller.Logs())
	if one.slow {
		limit = s.slowLimit
	}
	class := "nodeclass.yaml"
	if strings.HasPrefix(one.name, "CapacityBuffer ") {
		class = "nodeclass-2cpu.yaml"
	}
	delays := simulator.Delays{Server: 2 * time.Second}
	if needsSlowBoot.MatchString(one.name) {
		delays.Spawn = 35 * time.Second
	} else if strings.HasSuffix(one.name, "has no Instance mapping") {
		// It forges a claim's status after two seconds, and a launch that ends later puts the true one back.
		delays.Server = 0
	}
	c.Simulator.SetDelays(delays)
	reports, err := s.ginkgo(ctx, c.Env(), output, "-ginkgo.v", "-ginkgo.silence-skips", "-ginkgo.focus=^Regression "+regexp.QuoteMeta(one.name)+"$",
		fmt.Sprint("-ginkgo.timeout=", limit), fmt.Sprint("-ginkgo.grace-period=", cleanUpLimit),
		"-default-nodeclass="+s.input(class), "-default-nodepool="+s.input("nodepool.yaml"))
	if err != nil {
		return result{State: failed, Reason: err.Error()}
	}
	r := resultOf(one, reports)
	switch {
	case len(c.Controller.Logs()) > starts:
		r.Damage = "The controller crashed."
	case r.State != failed && c.awaitEmpty(ctx) != nil:
		r.Damage = "Servers, ports or volumes were left."
		fmt.Fprintf(output, "The cloud held:\n%s\nIt now holds:\n%s\n", c.empty, c.machines())
	}
	return r
}

func (c *cluster) awaitEmpty(ctx context.Context) error {
	return wait.For(ctx, "the scaled nodes to go", cleanUpLimit, func(context.Context) (string, error) {
		if c.machines() != c.empty {
			return "some are left", nil
		}
		return "", nil
	})
}
