package catalog

import "strings"

// ForbiddenArguments returns the extraArgs that a Talos version keeps to itself,
// for the section of the config that holds them, such as cluster.apiServer.
func ForbiddenArguments(talos, section string) []string {
	var always, until13, from14 string
	switch section {
	case "machine.kubelet":
		always = "bootstrap-kubeconfig cert-dir config container-runtime container-runtime-endpoint kubeconfig"
	case "cluster.apiServer":
		always = `authorization-config client-ca-file encryption-provider-config etcd-cafile etcd-certfile etcd-keyfile etcd-servers
			kubelet-client-certificate kubelet-client-key proxy-client-cert-file proxy-client-key-file requestheader-client-ca-file
			service-account-key-file service-account-signing-key-file tls-cert-file tls-private-key-file`
		from14 = "tls-min-version"
	case "cluster.controllerManager":
		always = `authentication-kubeconfig authorization-kubeconfig cluster-signing-cert-file cluster-signing-key-file root-ca-file
			service-account-private-key-file`
	case "cluster.scheduler":
		always = "authentication-kubeconfig authorization-kubeconfig config kubeconfig"
	case "cluster.proxy":
		always = "kubeconfig"
	case "cluster.etcd":
		always = `auto-tls cert-file client-cert-auth data-dir key-file listen-client-urls listen-peer-urls name peer-auto-tls
			peer-cert-file peer-client-cert-auth peer-key-file peer-trusted-ca-file trusted-ca-file`
		until13 = "experimental-compact-hash-check-enabled experimental-initial-corrupt-check experimental-watch-progress-notify-interval"
		from14 = "feature-gates listen-client-http-urls tls-min-version watch-progress-notify-interval"
	}
	if talosMinor(talos) >= 14 {
		return strings.Fields(always + " " + from14)
	}
	return strings.Fields(always + " " + until13)
}
