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

	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
)

// MergeKubeconfig puts the context of a Kubeconfig into the file at path, or
// where kubectl would if path is empty. With use, it becomes the current one.
func MergeKubeconfig(path string, kubeconfig []byte, use bool) (merged Merged, err error) {
	ours, err := clientcmd.Load(kubeconfig)
	if err != nil || api.MinifyConfig(ours) != nil || len(ours.Clusters) == 0 || len(ours.AuthInfos) == 0 {
		return merged, errors.New("the cluster's kubeconfig has no complete current context")
	}
	paths, main, err := kubeconfigPaths(path)
	if err == nil {
		err = makeFolder(main)
	}
	if err != nil {
		return merged, err
	}
	merged.Changed, err = kubeconfigFormat().edit(paths, func(docs []*document) {
		k := kubeconfigs(docs)
		// The first file that exists is the one whose current context counts.
		home := docs[max(0, slices.IndexFunc(docs, (&document{path: main}).sameFile))]
		context := k.merge(home, ours)
		merged.Path, merged.Context = context.doc.path, context.name
		if current := k.current(); use && current != context.name || current == "" && context.doc.isNew {
			set(home.root, "current-context", scalar(context.name))
		}
	})
	return merged, err
}

// RemoveKubeconfig takes a cluster out of the user's kubeconfig, and returns the
// names of its contexts. last is its latest Kubeconfig, or nil.
func RemoveKubeconfig(path string, c Cluster, last []byte) (removed []string, err error) {
	paths, _, err := kubeconfigPaths(path)
	if err != nil {
		return nil, err
	}
	server, _ := currentOf(last)
	ours := owner{c.mark(), c.Secrets.Certs.K8s.Crt, []string{server.Server}}
	_, err = kubeconfigFormat().edit(paths, func(docs []*document) {
		k := kubeconfigs(docs)
		// A name is looked up in its own file first: a list may define a name twice.
		gone := slices.DeleteFunc(k.all("context"), func(context entry) bool {
			return !ours.owns(append(kubeconfigs{context.doc}, k...).find("cluster", text(context.body(), "cluster")).owner())
		})
		for _, doc := range docs {
			current := text(doc.root, "current-context")
			if slices.Contains(gone, append(kubeconfigs{doc}, k...).find("context", current)) {
				set(doc.root, "current-context", scalar(""))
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
			used := isNumbered(user.name, "admin@"+c.Name) || slices.ContainsFunc(gone, func(context entry) bool { return text(context.body(), "user") == user.name })
			if used && issuedBy(user.data("client-certificate"), ours.ca) != nil && !k.isReferenced("user", user.name) {
				user.remove()
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return removed, nil
}

// kubeconfigPaths returns the files that kubectl reads, and the one that it adds to.
func kubeconfigPaths(path string) (paths []string, main string, err error) {
	if path != "" {
		return []string{path}, path, nil
	}
	paths = slices.DeleteFunc(filepath.SplitList(os.Getenv(clientcmd.RecommendedConfigPathEnvVar)), func(p string) bool { return p == "" })
	if len(paths) == 0 {
		home, err := os.UserHomeDir()
		if err != nil {
			return nil, "", err
		}
		paths = []string{filepath.Join(home, clientcmd.RecommendedHomeDir, clientcmd.RecommendedFileName)}
	}
	for _, main = range paths {
		if _, err := os.Stat(main); err == nil {
			break
		}
	}
	return paths, main, nil
}

func kubeconfigFormat() format {
	return format{compact: true, lock: lockAsKubectl, check: func(data []byte) error {
		_, err := clientcmd.Load(data)
		return err
	}}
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

	context := k.ourContext(ours)
	if context.item == nil {
		cluster := k.findOrAdd(home, "cluster", want.Cluster, func(e entry) bool {
			return own.owns(e.owner()) && (!k.isReferenced("cluster", e.name) || e.serves(server))
		})
		user := k.findOrAdd(home, "user", want.AuthInfo, func(e entry) bool { return e.isAdmin(ca) && !k.usedByOthers(e, own) })
		context = k.findOrAdd(home, "context", ours.CurrentContext, func(entry) bool { return false })
		set(context.body(), "cluster", scalar(cluster.name))
		set(context.body(), "user", scalar(user.name))
	}
	cluster := k.find("cluster", text(context.body(), "cluster"))
	set(cluster.body(), "server", scalar(server.Server))
	if !cluster.trusts(ca) {
		set(cluster.body(), "certificate-authority-data", scalar(toBase64(ca)))
	}
	cluster.setMark(own.mark)
	setProxy(cluster.body(), server.ProxyURL)
	k.find("user", text(context.body(), "user")).setCredentials(admin)
	return context
}

func (e entry) setCredentials(login *api.AuthInfo) {
	unset(e.body(), "client-certificate", "client-key")
	set(e.body(), "client-certificate-data", scalar(toBase64(login.ClientCertificateData)))
	set(e.body(), "client-key-data", scalar(toBase64(login.ClientKeyData)))
}

// ourContext finds the context that an earlier merge made, even if it was renamed. It skips contexts with other
// credentials, and those by which the user reaches the cluster in another way.
func (k kubeconfigs) ourContext(ours *api.Config) (found entry) {
	want := ours.Contexts[ours.CurrentContext]
	server := ours.Clusters[want.Cluster]
	best := 0
	for _, context := range k.all("context") {
		cluster, user := k.find("cluster", text(context.body(), "cluster")), k.find("user", text(context.body(), "user"))
		if context != k.find("context", context.name) || !ownerOf(server).owns(cluster.owner()) || !user.isAdmin(server.CertificateAuthorityData) {
			continue
		}
		rank := 0
		if cluster.serves(server) {
			rank += 8
		}
		if isNumbered(cluster.name, want.Cluster) {
			rank += 4
		}
		if isNumbered(context.name, ours.CurrentContext) {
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
			set(home.root, "apiVersion", scalar("v1"))
			set(home.root, "kind", scalar("Config"))
		}
		list, item := child(home.root, kind+"s", yaml.SequenceNode), node(map[string]string{"name": name})
		child(item, kind, yaml.MappingNode)
		list.Content = append(list.Content, item)
	}
	return k.find(kind, name)
}

func setProxy(cluster *yaml.Node, url string) {
	switch marked := extension(cluster, keys.ProxyURL); {
	case url != "":
		set(cluster, "proxy-url", scalar(url))
		setExtension(cluster, keys.ProxyURL, map[string]bool{"managed": true})
	case marked != nil:
		unset(cluster, "proxy-url")
		extensions := get(cluster, "extensions")
		extensions.Content = slices.DeleteFunc(extensions.Content, func(item *yaml.Node) bool { return item == marked })
		if len(extensions.Content) == 0 {
			unset(cluster, "extensions")
		}
	}
}

func (k kubeconfigs) all(kind string) (entries []entry) {
	for _, doc := range k {
		if list := get(doc.root, kind+"s"); list != nil {
			for _, item := range list.Content {
				entries = append(entries, entry{doc, kind, text(item, "name"), item})
			}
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
	return slices.ContainsFunc(k.all("context"), func(context entry) bool { return text(context.body(), kind) == name })
}

// usedByOthers reports whether the user logs in to a cluster that is not that owner's.
func (k kubeconfigs) usedByOthers(user entry, own owner) bool {
	return slices.ContainsFunc(k.all("context"), func(context entry) bool {
		return text(context.body(), "user") == user.name && !own.owns(k.find("cluster", text(context.body(), "cluster")).owner())
	})
}

func (k kubeconfigs) current() string {
	for _, doc := range k {
		if name := text(doc.root, "current-context"); name != "" {
			return name
		}
	}
	return ""
}

func (e entry) body() *yaml.Node { return get(e.item, e.kind) }

// data returns a certificate that stands in the entry, or in a file that it names.
func (e entry) data(field string) []byte {
	if inline := text(e.body(), field+"-data"); inline != "" {
		return fromBase64(inline)
	}
	path := text(e.body(), field)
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
	return e.trusts(server.CertificateAuthorityData) && text(e.body(), "server") == server.Server
}

func (e entry) isAdmin(ca []byte) bool {
	cert := issuedBy(e.data("client-certificate"), ca)
	return inGroup(cert, constants.KubernetesAdminCertOrganization) && cert.Subject.CommonName == constants.KubernetesAdminCertCommonName
}

func (e entry) remove() {
	list := get(e.doc.root, e.kind+"s")
	list.Content = slices.DeleteFunc(list.Content, func(n *yaml.Node) bool { return n == e.item })
}
