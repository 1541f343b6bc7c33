package userconfig

import (
	"time"

	"github.com/siderolabs/talos/pkg/machinery/role"
	"go.yaml.in/yaml/v3"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
)

// Expiry returns when the first certificate in PEM data ends, or the zero time if there is none.
func Expiry(data []byte) time.Time {
	if certs := certificates(data); len(certs) > 0 {
		return certs[0].NotAfter
	}
	return time.Time{}
}

// KubeconfigExpiry is Expiry for the login of a kubeconfig's current context.
func KubeconfigExpiry(kubeconfig []byte) time.Time {
	_, user := currentOf(kubeconfig)
	return Expiry(user.ClientCertificateData)
}

// TalosconfigExpiry is Expiry for the login of a talosconfig's current context.
func TalosconfigExpiry(config []byte) time.Time { return Expiry(fromBase64(currentTalos(config).Crt)) }

// currentOf returns the cluster and the user of a kubeconfig's current context, or empty ones.
func currentOf(kubeconfig []byte) (*api.Cluster, *api.AuthInfo) {
	if config, err := clientcmd.Load(kubeconfig); err == nil && config.Contexts[config.CurrentContext] != nil {
		context := config.Contexts[config.CurrentContext]
		if cluster, user := config.Clusters[context.Cluster], config.AuthInfos[context.AuthInfo]; cluster != nil && user != nil {
			return cluster, user
		}
	}
	return &api.Cluster{}, &api.AuthInfo{}
}

func currentTalos(config []byte) talosContext {
	var file talosconfig
	_ = yaml.Unmarshal(config, &file) // What does not parse has no context.
	return file.Contexts[file.Context]
}

// FollowKubeconfig updates the user's entries after the cluster's CA or address changed, so that a merge still
// recognises them. before and after are the cluster's Kubeconfig at those times.
func FollowKubeconfig(path string, before, after []byte) error {
	former, _ := currentOf(before)
	current, admin := currentOf(after)
	was, is := ownerOf(former), ownerOf(current)
	if !is.succeeds(was) {
		return nil
	}
	was.mark = is.mark
	_, err := editKubeconfig(path, false, func(k kubeconfigs, _ *document) {
		for _, user := range k.all("user") {
			if user.isAdmin(was.ca) && !k.usedByOthers(user, was) {
				user.setCredentials(admin)
			}
		}
		for _, cluster := range k.all("cluster") {
			if !was.owns(cluster.owner()) {
				continue
			}
			cluster.setMark(is.mark)
			if !cluster.trusts(is.ca) {
				yamlfile.Unset(cluster.body(), "certificate-authority")
				yamlfile.Set(cluster.body(), "certificate-authority-data", toBase64(is.ca))
			}
		}
	})
	return err
}

// FollowTalosconfig is FollowKubeconfig for a Talosconfig. A context with a lesser role is left alone.
func FollowTalosconfig(path string, before, after []byte) error {
	former, current := currentTalos(before), currentTalos(after)
	was, is := former.owner(), current.owner()
	// A merge cannot tell a proxy that we wrote from the user's own.
	dropsProxy := former.ProxyURL != "" && current.ProxyURL == "" && is.owns(was)
	if !is.succeeds(was) && !dropsProxy {
		return nil
	}
	was.mark = is.mark
	_, err := editTalosconfig(path, false, func(doc *document) {
		for _, name := range talosContexts(doc.root, was) {
			context := yamlfile.Get(doc.root, "contexts", name)
			if current.ProxyURL == "" && yamlfile.Text(context, "proxy-url") == former.ProxyURL {
				yamlfile.Unset(context, "proxy-url")
			}
			if inGroup(issuedBy(fromBase64(yamlfile.Text(context, "crt")), was.ca), string(role.Admin)) {
				yamlfile.Set(context, "ca", current.CA)
				yamlfile.Set(context, "crt", current.Crt)
				yamlfile.Set(context, "key", current.Key)
			}
		}
	})
	return err
}
