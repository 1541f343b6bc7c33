package userconfig

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
)

// A copy of a cluster has the CAs of its original, so each entry also bears its cluster's mark: in a kubeconfig,
// under keys.Cluster. markPrefix precedes it in the common name of a Talos client certificate, as talosctl drops unknown fields.
const markPrefix = "openstack-talos-"

// mark returns the owner mark of the cluster's entries. It includes the project and the region, as a copy elsewhere
// may have the original's ID.
func (c Cluster) mark() string {
	if c.ID == "" {
		return ""
	}
	place := sha256.Sum256([]byte(c.ProjectID + "\x00" + c.Region))
	return fmt.Sprintf("%s-%x", c.ID, place[:4])
}

// owner is the cluster that an entry is for.
type owner struct {
	mark      string
	ca        []byte
	addresses []string
}

// owns reports whether an entry is for this cluster: it has the same CA and mark. An entry without a mark, as other
// tools and earlier releases write them, is matched by its address.
func (o owner) owns(entry owner) bool {
	if !sameCA(entry.ca, o.ca) {
		return false
	}
	if entry.mark != "" {
		return entry.mark == o.mark
	}
	return o.sharesAddress(entry)
}

func (o owner) sharesAddress(other owner) bool {
	return slices.ContainsFunc(other.addresses, func(address string) bool { return slices.Contains(o.addresses, address) })
}

// succeeds reports whether o is the cluster of before after a change of its CA or address.
func (o owner) succeeds(before owner) bool {
	if sameCA(before.ca, o.ca) {
		return !slices.Equal(before.addresses, o.addresses)
	}
	return len(before.ca) > 0 && (o.mark != "" && o.mark == before.mark || o.sharesAddress(before))
}

type markBody struct {
	ID string `json:"id" yaml:"id"`
}

func (c Cluster) extensions() map[string]runtime.Object {
	if c.mark() == "" {
		return nil
	}
	body, _ := json.Marshal(markBody{c.mark()}) // A string always encodes.
	return map[string]runtime.Object{keys.Cluster: &runtime.Unknown{Raw: body}}
}

func ownerOf(cluster *api.Cluster) owner {
	var body markBody
	if extension, ok := cluster.Extensions[keys.Cluster].(*runtime.Unknown); ok {
		_ = json.Unmarshal(extension.Raw, &body) // What does not parse is no mark.
	}
	return owner{body.ID, cluster.CertificateAuthorityData, []string{cluster.Server}}
}

func (e entry) owner() owner {
	return owner{yamlfile.Text(extension(e.body(), keys.Cluster), "extension", "id"), e.data("certificate-authority"), []string{e.field("server")}}
}

func (e entry) setMark(mark string) {
	if mark != "" {
		setExtension(e.body(), keys.Cluster, markBody{mark})
	}
}

func (c talosContext) owner() owner {
	found := owner{ca: fromBase64(c.CA), addresses: c.Endpoints}
	if certs := certificates(fromBase64(c.Crt)); len(certs) > 0 {
		if mark, ok := strings.CutPrefix(certs[0].Subject.CommonName, markPrefix); ok {
			found.mark = mark
		}
	}
	return found
}

// extension returns the item of that name among a kubeconfig cluster's extensions, or nil.
func extension(cluster *yaml.Node, name string) *yaml.Node {
	for _, item := range items(cluster, "extensions") {
		if yamlfile.Text(item, "name") == name {
			return item
		}
	}
	return nil
}

func setExtension(cluster *yaml.Node, name string, body any) {
	item := extension(cluster, name)
	if item == nil {
		item = yamlfile.Node(map[string]string{"name": name})
		list := yamlfile.Child(cluster, "extensions", yaml.SequenceNode)
		list.Content = append(list.Content, item)
	}
	yamlfile.Set(item, "extension", body)
}
