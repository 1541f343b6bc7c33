package userconfig

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"go.yaml.in/yaml/v3"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
)

// MergeKubeconfig puts the context of a Kubeconfig into the file at path, or
// where kubectl would if path is empty. With use, it becomes the current one.
func MergeKubeconfig(path string, kubeconfig []byte, use bool) (merged Merged, err error) {
	ours, err := clientcmd.Load(kubeconfig)
	if err != nil || api.MinifyConfig(ours) != nil || len(ours.Clusters) == 0 || len(ours.AuthInfos) == 0 {
		return merged, errors.New("the cluster's kubeconfig has no complete current context")
	}
	merged.Changed, err = editKubeconfig(path, true, func(k kubeconfigs, home *document) {
		context := k.merge(home, ours)
		merged.Path, merged.Context = context.doc.path, context.name
		if current := k.current(); use && current != context.name || current == "" && context.doc.isNew {
			yamlfile.Set(home.root, "current-context", context.name)
		}
	})
	return merged, err
}

// RemoveKubeconfig takes a cluster out of the user's kubeconfig, and returns the
// names of its contexts. last is its latest Kubeconfig, or nil.
func RemoveKubeconfig(path string, c Cluster, last []byte) (removed []string, err error) {
	server, _ := currentOf(last)
	ours := owner{c.mark(), c.Secrets.Certs.K8s.Crt, []string{server.Server}}
	_, err = editKubeconfig(path, false, func(k kubeconfigs, _ *document) {
		// A name is looked up in its own file first: a list may define a name twice.
		gone := slices.DeleteFunc(k.all("context"), func(context entry) bool {
			return !ours.owns(append(kubeconfigs{context.doc}, k...).find("cluster", context.field("cluster")).owner())
		})
		for _, doc := range k {
			current := yamlfile.Text(doc.root, "current-context")
			if slices.Contains(gone, append(kubeconfigs{doc}, k...).find("context", current)) {
				yamlfile.Set(doc.root, "current-context", "")
			}
		}
		for _, context := range gone {
			context.remove()
			removed = append(removed, context.name)
		}
		for _, cluster := range k.all("cluster") {
			if ours.owns(cluster.owner()) {
				cluster.remove()
			}
		}
		for _, user := range k.all("user") {
			used := isNumbered(user.name, "admin@"+c.Name) || slices.ContainsFunc(gone, func(context entry) bool { return context.field("user") == user.name })
			if used && issuedBy(user.data("client-certificate"), ours.ca) != nil && !k.isReferenced("user", user.name) {
				user.remove()
			}
		}
	})
	return removed, err
}

// editKubeconfig lets change work on the file at path, or on the files that kubectl reads if path is empty. home is
// the one that kubectl adds to: the first that exists, or else the last. With create, its folder is made.
func editKubeconfig(path string, create bool, change func(k kubeconfigs, home *document)) (changed bool, err error) {
	paths := []string{path}
	if path == "" {
		paths = slices.DeleteFunc(filepath.SplitList(os.Getenv(clientcmd.RecommendedConfigPathEnvVar)), func(p string) bool { return p == "" })
	}
	if len(paths) == 0 {
		home, err := os.UserHomeDir()
		if err != nil {
			return false, err
		}
		paths = []string{filepath.Join(home, clientcmd.RecommendedHomeDir, clientcmd.RecommendedFileName)}
	}
	for _, path = range paths {
		if _, err := os.Stat(path); err == nil {
			break
		}
	}
	list := files{paths: paths, home: path, create: create, kubectl: true, check: func(data []byte) error {
		_, err := clientcmd.Load(data)
		return err
	}}
	return list.edit(func(docs []*document) {
		change(docs, docs[max(0, slices.IndexFunc(docs, (&document{path: path}).sameFile))])
	})
}

// kubeconfigs are the files of a KUBECONFIG list, in which the first entry of a name wins.
type kubeconfigs []*document

// entry is one cluster, user or context. The zero entry is none.
type entry struct {
	doc        *document
	kind, name string
	item       *yaml.Node
}

func (k kubeconfigs) merge(home *document, ours *api.Config) entry {
	want := ours.Contexts[ours.CurrentContext]
	server, admin := ours.Clusters[want.Cluster], ours.AuthInfos[want.AuthInfo]
	own, ca := ownerOf(server), server.CertificateAuthorityData

	context := k.ourContext(ours.CurrentContext, want.Cluster, server)
	if context.item == nil {
		cluster := k.findOrAdd(home, "cluster", want.Cluster, func(e entry) bool {
			return own.owns(e.owner()) && (!k.isReferenced("cluster", e.name) || e.serves(server))
		})
		user := k.findOrAdd(home, "user", want.AuthInfo, func(e entry) bool { return e.isAdmin(ca) && !k.usedByOthers(e, own) })
		context = k.findOrAdd(home, "context", ours.CurrentContext, func(entry) bool { return false })
		yamlfile.Set(context.body(), "cluster", cluster.name)
		yamlfile.Set(context.body(), "user", user.name)
	}
	cluster := k.find("cluster", context.field("cluster"))
	yamlfile.Set(cluster.body(), "server", server.Server)
	if server.TLSServerName != "" {
		yamlfile.Set(cluster.body(), "tls-server-name", server.TLSServerName)
	}
	if !cluster.trusts(ca) {
		yamlfile.Set(cluster.body(), "certificate-authority-data", toBase64(ca))
	}
	cluster.setMark(own.mark)
	setProxy(cluster.body(), server.ProxyURL)
	k.find("user", context.field("user")).setCredentials(admin)
	return context
}

func (e entry) setCredentials(login *api.AuthInfo) {
	yamlfile.Unset(e.body(), "client-certificate", "client-key")
	yamlfile.Set(e.body(), "client-certificate-data", toBase64(login.ClientCertificateData))
	yamlfile.Set(e.body(), "client-key-data", toBase64(login.ClientKeyData))
}

// ourContext finds the context that an earlier merge made, even if it was renamed. It skips contexts with other
// credentials, and those by which the user reaches the cluster in another way.
func (k kubeconfigs) ourContext(name, clusterName string, server *api.Cluster) (found entry) {
	best := 0
	for _, context := range k.all("context") {
		cluster, user := k.find("cluster", context.field("cluster")), k.find("user", context.field("user"))
		if context != k.find("context", context.name) || !ownerOf(server).owns(cluster.owner()) || !user.isAdmin(server.CertificateAuthorityData) {
			continue
		}
		rank := 0
		if cluster.serves(server) {
			rank += 8
		}
		if isNumbered(cluster.name, clusterName) {
			rank += 4
		}
		if isNumbered(context.name, name) {
			rank++
		}
		// Among copies that differ only in their namespace, the current one wins.
		if rank > 0 && context.name == k.current() {
			rank += 2
		}
		if rank > best {
			found, best = context, rank
		}
	}
	return found
}

// findOrAdd returns an entry that is ours, or adds one under a name that nothing uses.
func (k kubeconfigs) findOrAdd(home *document, kind, name string, ours func(entry) bool) entry {
	name = uniqueName(name, func(name string) bool {
		if e := k.find(kind, name); e.item != nil {
			return ours(e)
		}
		return !k.isReferenced(kind, name)
	})
	if k.find(kind, name).item == nil {
		if home.isNew {
			yamlfile.Set(home.root, "apiVersion", "v1")
			yamlfile.Set(home.root, "kind", "Config")
		}
		list, item := yamlfile.Child(home.root, kind+"s", yaml.SequenceNode), yamlfile.Node(map[string]string{"name": name})
		yamlfile.Child(item, kind, yaml.MappingNode)
		list.Content = append(list.Content, item)
	}
	return k.find(kind, name)
}

func setProxy(cluster *yaml.Node, url string) {
	switch marked := extension(cluster, keys.ProxyURL); {
	case url != "":
		yamlfile.Set(cluster, "proxy-url", url)
		setExtension(cluster, keys.ProxyURL, map[string]bool{"managed": true})
	case marked != nil:
		yamlfile.Unset(cluster, "proxy-url")
		extensions := yamlfile.Get(cluster, "extensions")
		extensions.Content = slices.DeleteFunc(extensions.Content, func(item *yaml.Node) bool { return item == marked })
		if len(extensions.Content) == 0 {
			yamlfile.Unset(cluster, "extensions")
		}
	}
}

func (k kubeconfigs) all(kind string) (entries []entry) {
	for _, doc := range k {
		for _, item := range items(doc.root, kind+"s") {
			entries = append(entries, entry{doc, kind, yamlfile.Text(item, "name"), item})
		}
	}
	return entries
}

func (k kubeconfigs) find(kind, name string) entry {
	for _, e := range k.all(kind) {
		if e.name == name {
			return e
		}
	}
	return entry{}
}

// isReferenced reports whether a context names this cluster or user.
func (k kubeconfigs) isReferenced(kind, name string) bool {
	return slices.ContainsFunc(k.all("context"), func(context entry) bool { return context.field(kind) == name })
}

// usedByOthers reports whether the user logs in to a cluster that is not that owner's.
func (k kubeconfigs) usedByOthers(user entry, own owner) bool {
	return slices.ContainsFunc(k.all("context"), func(context entry) bool {
		return context.field("user") == user.name && !own.owns(k.find("cluster", context.field("cluster")).owner())
	})
}

func (k kubeconfigs) current() string {
	for _, doc := range k {
		if name := yamlfile.Text(doc.root, "current-context"); name != "" {
			return name
		}
	}
	return ""
}

func (e entry) body() *yaml.Node { return yamlfile.Get(e.item, e.kind) }

func (e entry) field(key string) string { return yamlfile.Text(e.body(), key) }

// data returns a certificate that stands in the entry, or in a file that it names.
func (e entry) data(field string) []byte {
	if inline := e.field(field + "-data"); inline != "" {
		return fromBase64(inline)
	}
	path := e.field(field)
	if path == "" {
		return nil
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(e.doc.path), path)
	}
	data, _ := os.ReadFile(path)
	return data
}

func (e entry) trusts(ca []byte) bool { return sameCA(e.data("certificate-authority"), ca) }

func (e entry) serves(server *api.Cluster) bool {
	return e.trusts(server.CertificateAuthorityData) && e.field("server") == server.Server
}

func (e entry) isAdmin(ca []byte) bool {
	cert := issuedBy(e.data("client-certificate"), ca)
	return inGroup(cert, constants.KubernetesAdminCertOrganization) && cert.Subject.CommonName == constants.KubernetesAdminCertCommonName
}

func (e entry) remove() {
	list := yamlfile.Get(e.doc.root, e.kind+"s")
	list.Content = slices.DeleteFunc(list.Content, func(n *yaml.Node) bool { return n == e.item })
}
