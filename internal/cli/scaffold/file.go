package scaffold

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

const workerPool = "general"

// Check reports what is wrong with the options on any cloud, by the rules of cluster.yaml itself.
func (w Options) Check() error {
	if w.ControlPlanes == 0 {
		return problem.Usage("a cluster needs a control plane").Next("Ask for 1, 3, 5 or 7.")
	}
	allow, err := parseRanges(w.Allow)
	machine := spec.Machine{Flavor: "any", Disk: spec.GiB(w.Disk), Zones: w.Zones}
	cluster := spec.Cluster{
		APIVersion: spec.APIVersion, Kind: spec.Kind, Name: w.Name,
		Endpoint:     spec.Endpoint{Allow: allow},
		ControlPlane: spec.ControlPlane{Count: w.ControlPlanes, Machine: machine},
		Workers:      []spec.Pool{{Name: workerPool, Count: &w.Workers, Machine: spec.Machine{Flavor: "any"}}},
	}
	return errors.Join(cluster.Validate(), err)
}

// Text returns the file.
func (d *Config) Text() []byte {
	var text strings.Builder
	line := func(content, comment string) {
		if comment != "" {
			content = fmt.Sprintf("%-30s # %s", content, comment)
		}
		text.WriteString(content + "\n")
	}
	optional := func(key, value, comment string) {
		if value != "" {
			line(key+": "+scalar(value), comment)
		}
	}
	w := d.opts
	machine := func(indent string, flavor Flavor) {
		line(indent+"flavor: "+scalar(flavor.Ref), flavor.Size())
		if disk := d.disk(flavor); disk > 0 {
			line(indent+"disk: "+strconv.Itoa(disk), "GiB, a boot volume")
		}
		if len(w.Zones) > 0 {
			line(indent+"zones: "+sequence(w.Zones), "")
		}
	}

	line("# yaml-language-server: $schema="+spec.SchemaURL, "")
	line("apiVersion: "+spec.APIVersion, "")
	line("kind: "+spec.Kind, "")
	line("name: "+scalar(w.Name), "")
	optional("cloud", w.Cloud, "an entry of clouds.yaml")
	optional("region", w.Region, "")
	line("\n# To scale, resize or upgrade the cluster, edit this file and run up again.", "")
	line("talos:\n  version: "+catalog.DefaultTalos, "")
	line("kubernetes:\n  version: "+catalog.DefaultKubernetes(catalog.DefaultTalos), "")

	line("\nnetwork:", "")
	if w.Network == "" {
		line("  cidr: 10.0.0.0/24", "a new network, for the nodes")
	}
	optional("  existing", w.Network, "never changed or deleted")
	optional("  external", w.External, "")
	line("  # nameservers: [192.0.2.53]", "if the cloud gives its servers none")

	if len(w.Allow) > 0 {
		line("\nendpoint:", "")
		line("  allow: "+sequence(w.Allow), "who may reach the Kubernetes and Talos APIs")
	} else {
		line("\n# Anyone may reach the Kubernetes and Talos APIs. To narrow that:\n# endpoint:\n#   allow: [203.0.113.0/24]", "")
	}

	line("\ncontrolPlane:\n  count: "+strconv.Itoa(w.ControlPlanes), "")
	machine("  ", d.controlPlane)
	if w.Workers == 0 {
		line("\n# With no workers, the control planes run the workloads.", "")
	} else {
		line("\nworkers:\n  - name: "+workerPool+"\n    count: "+strconv.Itoa(w.Workers), "")
		machine("    ", d.worker)
		line("    # autoscale: {max: "+strconv.Itoa(w.Workers+8)+"}", "more nodes for pending pods; needs the controller")
	}
	return []byte(text.String())
}

var (
	plainText = regexp.MustCompile(`^([A-Za-z][\w.\-/]*|\d+\.\d+\.\d+\.\d+/\d+)$`)
	yamlWord  = regexp.MustCompile(`(?i)^(y|n|yes|no|on|off|true|false|null)$`)
)

// scalar quotes all that some YAML reader could take for other than text. YAML has every escape that Go writes.
func scalar(text string) string {
	if plainText.MatchString(text) && !yamlWord.MatchString(text) {
		return text
	}
	return strconv.Quote(text)
}

func sequence(texts []string) string {
	return "[" + strings.Join(xslices.Map(texts, scalar), ", ") + "]"
}

// CheckFree tells early, before any question is asked, what Write would refuse.
func CheckFree(path string) error {
	if _, err := os.Lstat(path); err == nil {
		return exists(path)
	}
	if folder, err := os.Stat(filepath.Dir(path)); err != nil || !folder.IsDir() || path == "" {
		return problem.Usage("cannot write %q: there is no such folder", path).Next("Create it, or name another file with -f.")
	}
	return nil
}

func exists(path string) error {
	return problem.Usage("%s exists already", path).Next("Edit it, or name another file with -f. Nothing was changed.")
}

// Write creates the file and never replaces one. A file that does not load is not left behind.
func (d *Config) Write(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return exists(path)
	} else if err != nil {
		return err
	}
	_, err = file.Write(d.Text())
	err = errors.Join(err, file.Close())
	if err == nil {
		_, err = spec.Load(path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
