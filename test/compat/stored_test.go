//go:build linux

package compat

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/siderolabs/talos/pkg/machinery/client/config"
	"go.yaml.in/yaml/v3"
	"helm.sh/helm/v3/pkg/release"
	"helm.sh/helm/v3/pkg/storage/driver"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/test/must"
)

// everySetting has each field that a server's metadata records, but for those of an image of one's own.
const everySetting = `deletionProtection: true
talos:
  version: v1.13.9
  extensions: [siderolabs/qemu-guest-agent]
  patches: [{machine: {sysctls: {vm.swappiness: "10"}, kubelet: {registerWithFQDN: false, extraConfig: {maxPods: 200}}}}]
  ntpServers: [ntp2.example.com, ntp1.example.com]
  registryMirrors: {docker.io: ["https://mirror.example.com"]}
  proxy: {http: "http://proxy.example.com:3128", https: "http://proxy.example.com:3129", noProxy: [b.example.com, a.example.com]}
  discovery: false
  allowMetadataService: true
  tailscale: {}
kubernetes: {version: 1.36.2, podCIDR: 10.200.0.0/16, serviceCIDR: 10.201.0.0/16, projectLabel: example.com/project}
network:
  nameservers: [192.0.2.53]
  rules: [{protocol: udp, ports: 51820, from: [nodes, 203.0.113.0/24]}]
endpoint: {dnsName: localhost, extraSANs: [198.51.100.9], allowTalos: [203.0.113.7/32]}
cni: {name: none, replaceKubeProxy: true}
ingress: {reserveAddress: true}
controlPlane: {count: 1, flavor: m1.medium, schedulable: true}
workers:
  - name: web
    flavor: m1.small
    disk: 20
    volumeType: __DEFAULT__
    zones: [az1]
    antiAffinity: hard
    labels: {tier: "1.10"}
    taints: ["web=true:NoSchedule"]
    patches: [{machine: {sysctls: {vm.max_map_count: "262144"}}}]
    extensions: [siderolabs/iscsi-tools]
    networks: [team]
    securityGroups: [default]
`

// TestStoredWithoutKubernetes pins what is in the cloud and on this machine once the servers exist.
func TestStoredWithoutKubernetes(t *testing.T) {
	for _, c := range []struct {
		name, shape, file string
		encrypted         bool
	}{
		{name: "every-setting", shape: "existing-network,zones-match", file: everySetting},
		{name: "shared-address", shape: "no-octavia", encrypted: true, file: pinned + `controlPlane: {count: 1, flavor: m1.medium}
workers: [{name: web, flavor: m1.small}]
`},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, lab.Options{Shape: c.shape, NoKubernetes: true, CloudOnly: true})
			file := c.file
			if c.encrypted {
				key, err := age.GenerateX25519Identity()
				must.Succeed(t, err)
				r.In(t).WriteFile(".config/sops/age/keys.txt", key.String())
				file += fmt.Sprintf("state: {ageRecipients: [%s]}\n", key.Recipient())
			}
			r.setFile(t, file)
			r.output(t, talosctlPlugin, "provision", "--wait=cloud", "--secrets", "secrets.yaml")
			n := r.normalizer(t, "")
			golden(t, "stored/"+c.name, n.sorted(slices.Concat(r.cloudLines(t), r.leaseLines(), r.fileLines(t))))
			golden(t, "stored/"+c.name+"-user-data", r.userDataLines(t, n))
		})
	}
}

// flatten gives a line to each scalar in a JSON or YAML value.
func flatten(path string, value any) (lines []string) {
	switch value := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			lines = append(lines, flatten(path+"."+key, value[key])...)
		}
	case []any:
		for _, entry := range value {
			lines = append(lines, flatten(path+"[]", entry)...)
		}
	case nil:
	case string:
		lines = append(lines, fmt.Sprintf("%s = %q", path, value))
	default:
		lines = append(lines, fmt.Sprintf("%s = %v", path, value))
	}
	return lines
}

// pick joins the values of those fields that are set.
func pick(fields map[string]any, keys ...string) string {
	var values []string
	for _, key := range keys {
		if fields[key] != nil && fields[key] != "" {
			values = append(values, fmt.Sprint(fields[key]))
		}
	}
	return strings.Join(values, " ")
}

// cloudLines lists each resource's name, and the fields in which the plugins record something.
func (r *rig) cloudLines(t *testing.T) (lines []string) {
	t.Helper()
	type credential struct {
		Rules []map[string]any `json:"access_rules"`
	}
	for _, item := range r.Simulator.Inventory() {
		fields := decode[map[string]any](t, item.Detail)
		if item.Kind == "security_group_rule" {
			lines = append(lines, "rule: "+pick(fields, "security_group_id", "direction", "ethertype", "protocol",
				"port_range_min", "port_range_max", "remote_ip_prefix", "remote_group_id", "description"))
			continue
		}
		title := strings.TrimSpace(item.Kind + " " + item.Name)
		lines = append(lines, title)
		for _, rule := range decode[credential](t, item.Detail).Rules {
			lines = append(lines, title+": may "+pick(rule, "service", "method", "path"))
		}
		for key, value := range fields {
			recorded := slices.Contains([]string{"description", "tags", "metadata"}, key) || strings.HasPrefix(key, "openstack-talos")
			if recorded && value != "" {
				lines = append(lines, flatten(title+": "+key, value)...)
			}
		}
	}
	return lines
}

// leaseLines lists the names and descriptions that the lease had while it was held.
func (r *rig) leaseLines() (lines []string) {
	pattern := regexp.MustCompile(`"(name|description)":"openstack-talos[- ]lease[^"]*"`)
	for _, call := range r.Simulator.Writes() {
		if call.Method == "POST" {
			for _, field := range pattern.FindAllString(string(call.Body), -1) {
				lines = append(lines, "lease: "+field)
			}
		}
	}
	return lines
}

// fileLines lists the state folder, and the marks in the user's kubeconfig and talosconfig.
func (r *rig) fileLines(t *testing.T) (lines []string) {
	t.Helper()
	folder := filepath.Join(r.WorkDir, ".openstack-talos", "demo")
	stamp := regexp.MustCompile(`\d{8}T\d{6}\.\d{3}Z`)
	must.Succeed(t, fs.WalkDir(os.DirFS(folder), ".", func(path string, entry fs.DirEntry, err error) error {
		must.Succeed(t, err)
		info, err := entry.Info()
		must.Succeed(t, err)
		lines = append(lines, fmt.Sprintf("state folder: %s %s", stamp.ReplaceAllString(path, "<time>"), info.Mode()))
		return nil
	}))
	lines = append(lines, fmt.Sprintf(".gitignore = %q", read(t, filepath.Join(folder, ".gitignore"))))
	record := regexp.MustCompile(`age1\w+`).ReplaceAllString(read(t, filepath.Join(folder, "state.json")), "<recipient>")
	lines = append(lines, flatten("state.json: ", decode[any](t, record))...)

	var kubeconfig any
	must.Succeed(t, yaml.Unmarshal([]byte(read(t, r.Path("kubeconfig"))), &kubeconfig))
	keys := regexp.MustCompile(`(-data = ).*`)
	for _, line := range flatten("kubeconfig: ", kubeconfig) {
		lines = append(lines, keys.ReplaceAllString(line, "$1<hidden>"))
	}

	talosconfig, err := config.FromString(read(t, r.Path("talosconfig")))
	must.Succeed(t, err)
	for name, entry := range talosconfig.Contexts {
		text, err := base64.StdEncoding.DecodeString(entry.Crt)
		must.Succeed(t, err)
		block, _ := pem.Decode(text)
		certificate, err := x509.ParseCertificate(block.Bytes)
		must.Succeed(t, err)
		lines = append(lines, fmt.Sprintf("talosconfig: context %s, endpoints %v, nodes %v, subject %s", name, entry.Endpoints, entry.Nodes, certificate.Subject))
	}
	return lines
}

// kubernetesLines lists our labels and annotations, and the records of the Helm releases.
func (r *rig) kubernetesLines(t *testing.T) (lines []string) {
	t.Helper()
	type object struct {
		Kind     string
		Metadata metav1.ObjectMeta
		Spec     struct {
			Template struct{ Metadata metav1.ObjectMeta }
		}
	}
	// These hashes cover the lab's ports and IDs, or the cluster's keys. Their length stays.
	hashes := regexp.MustCompile(`(openstack-talos/config(?:-checksum)? = "|openstack-ccm.*: description .* )([0-9a-f]+)"?$`)
	add := func(line string) {
		match := hashes.FindStringSubmatch(line)
		if match != nil {
			line = strings.Replace(line, match[2], fmt.Sprintf("<%d hex digits>", len(match[2])), 1)
		}
		lines = append(lines, line)
	}
	addOurs := func(title string, pairs map[string]string) {
		for key, value := range pairs {
			if strings.Contains(key+value, "openstack-talos") {
				add(fmt.Sprintf("%s %s = %q", title, key, value))
			}
		}
	}
	kinds := "nodes,namespaces,crds,secrets,configmaps,serviceaccounts,daemonsets,deployments,pvc,storageclasses,csidrivers,clusterroles"
	for _, o := range decode[struct{ Items []object }](t, r.output(t, "kubectl", "get", kinds, "-A", "-o", "json")).Items {
		title := o.Kind + " " + strings.TrimPrefix(o.Metadata.Namespace+"/"+o.Metadata.Name, "/")
		addOurs(title+": label", o.Metadata.Labels)
		addOurs(title+": annotation", o.Metadata.Annotations)
		addOurs(title+": pod label", o.Spec.Template.Metadata.Labels)
		addOurs(title+": pod annotation", o.Spec.Template.Metadata.Annotations)
	}

	client := r.In(t).Kube()
	releases, err := driver.NewSecrets(client.CoreV1().Secrets(metav1.NamespaceAll)).List(func(*release.Release) bool { return true })
	must.Succeed(t, err)
	for _, revision := range releases {
		title := fmt.Sprintf("Helm release %s/%s.v%d", revision.Namespace, revision.Name, revision.Version)
		add(title + ": description " + revision.Info.Description)
		add(title + ": chart " + revision.Chart.Name() + " " + revision.Chart.Metadata.Version)
		addOurs(title+": chart annotation", revision.Chart.Metadata.Annotations)
		for _, line := range flatten(title+": values", revision.Config) {
			add(line)
		}
	}
	return lines
}
