package export

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// KamajiOptions adjust the export for Kamaji.
type KamajiOptions struct {
	ClusterOptions
	// Image is the workers' image in Glance, with kubeadm and cloud-init. The default is kubeadm-vVERSION.
	Image string
	// DataStore is Kamaji's. The default is "default".
	DataStore string
	// HostSecret holds the kubeconfig of another cluster that hosts the control plane, in HostNamespace.
	HostSecret, HostNamespace string
}

// Kamaji describes a new cluster like the file's, with a hosted control plane and kubeadm workers. It asks no cloud.
func Kamaji(ctx context.Context, file *spec.Cluster, o KamajiOptions) (*Tree, error) {
	if err := o.check(file); err != nil {
		return nil, err
	}
	c, err := startCluster(targetKamaji, file, o.ClusterOptions)
	if err != nil {
		return nil, err
	}
	if catalog.Minor(c.version()) > 36 {
		c.note("kubernetes.version", "Kamaji 26.8 supports Kubernetes up to 1.36.")
	}
	o.HostNamespace = cmp.Or(o.HostNamespace, c.namespace)
	controlPlane := c.hostedControlPlane(o)
	infra := c.openStackCluster()
	// Kamaji's provider fills in apiServerFixedIP. Written here, each apply would blank it.
	infra["disableAPIServerFloatingIP"] = true
	c.addCluster(infra, controlPlane)
	c.add("control-plane.yaml", controlPlane)

	image := cmp.Or(o.Image, "kubeadm-"+c.version())
	bootstrap := func(pool spec.NodePool) (string, object, error) { return image, c.kubeadmConfig(pool), nil }
	host := "- Kamaji in that cluster, whose Services of type LoadBalancer must work, as they do in one that `up` built.\n"
	if o.HostSecret != "" {
		host = "- Kamaji and the namespace `" + o.HostNamespace + "` in the hosting cluster, whose Services of type LoadBalancer must work.\n" +
			"- Its kubeconfig in the management cluster: `kubectl -n " + c.namespace + " create secret generic " + o.HostSecret + " --from-file=kubeconfig=FILE`.\n" +
			"- `CACPPK_EXTERNAL_CLUSTER_REFERENCE=true` in the environment of `clusterctl init`.\n"
	}
	return c.complete(ctx, bootstrap, "Kamaji", "## Needs\n\n- A management cluster with the OpenStack Resource Controller and\n"+
		"  "+clusterctlInit("kubeadm:"+catalog.ClusterAPI, "kamaji:"+catalog.ClusterAPIKamaji)+".\n"+host+
		"- The image `"+image+"` in Glance, with cloud-init, containerd, and kubeadm and the kubelet at "+c.version()+".\n"+
		"  The workers do not run Talos. `--image` names another.\n")
}

func (o KamajiOptions) check(file *spec.Cluster) error {
	var errs []error
	if len(file.Workers) == 0 {
		errs = append(errs, problem.Usage("%s: a hosted control plane has no nodes, so nothing could run", file.Locate("workers")).Next("Add a pool of workers."))
	}
	for _, flag := range [][2]string{{"--datastore", o.DataStore}, {"--host-secret", o.HostSecret}} {
		if flag[1] != "" && len(validation.IsDNS1123Subdomain(flag[1])) > 0 {
			errs = append(errs, problem.Usage("%s: %q is not a valid name", flag[0], flag[1]).Next("Use lower-case letters, digits, dots and hyphens."))
		}
	}
	if o.HostNamespace != "" && o.HostSecret == "" {
		errs = append(errs, problem.Usage("--host-namespace is for a control plane in another cluster").Next("Name its kubeconfig with --host-secret."))
	} else if o.HostNamespace != "" {
		errs = append(errs, checkLabel("--host-namespace", o.HostNamespace))
	}
	return errors.Join(errs...)
}

func (c *newCluster) hostedControlPlane(o KamajiOptions) object {
	endpoint := c.file.Endpoint
	// Octavia's default of 50 seconds cuts watches.
	annotations := object{"loadbalancer.openstack.org/timeout-client-data": "3600000", "loadbalancer.openstack.org/timeout-member-data": "3600000"}
	switch endpoint.Mode {
	case spec.ModeDirect:
		annotations["service.beta.kubernetes.io/openstack-internal-load-balancer"] = "true"
		c.note("endpoint.mode", "The endpoint is a load balancer on the hosting cluster's subnet, to which the workers need a route.")
	case spec.ModeVIP:
		c.note("endpoint.mode", "The endpoint is a load balancer of the hosting cluster, so the cloud needs Octavia. The tenant's own "+
			"load balancers are off, unless ccm.values.cloudConfig.loadBalancer.enabled is true.")
	default:
	}
	sans := slices.DeleteFunc(append([]string{endpoint.DNSName}, endpoint.ExtraSANs...), func(name string) bool { return name == "" })
	network := omitEmpty(object{"serviceType": "LoadBalancer", "serviceAnnotations": annotations, "certSANs": sans})
	if allowed := endpoint.KubernetesAllow(); allowed != nil {
		network["loadBalancerConfig"] = object{"loadBalancerSourceRanges": allowed}
		c.note("endpoint", "The allowed ranges must hold the addresses from which the workers and the management cluster come, such as their routers'.")
	}
	if endpoint.DNSName != "" {
		c.note("endpoint.dnsName", "It is in the certificate, but the kubeconfig names the address.")
	}
	addons := object{"coreDNS": object{}, "konnectivity": object{}}
	if !c.file.CNI.ReplaceKubeProxy {
		addons["kubeProxy"] = object{}
	}
	// The API server gets no --cloud-provider: it needs none, and from 1.33 on it would not start.
	plane := object{
		"replicas": c.file.ControlPlane.Count, "version": c.version(), "dataStoreName": cmp.Or(o.DataStore, "default"),
		"network": network, "addons": addons,
		"controllerManager": object{"extraArgs": []string{"--cloud-provider=external"}},
		// Talos turns this on, and Kamaji does not. The API server's own defaults stay.
		"admissionControllers": []string{"NodeRestriction"},
		// The hosting cluster cannot resolve the workers' names.
		"kubelet": object{"preferredAddressTypes": []string{"InternalIP", "ExternalIP", "Hostname"}, "cgroupfs": "systemd"},
	}
	if o.HostSecret != "" {
		plane["deployment"] = object{"externalClusterReference": object{
			"kubeconfigSecretName": o.HostSecret, "kubeconfigSecretKey": "kubeconfig", "deploymentNamespace": o.HostNamespace,
		}}
	}
	return c.object(controlPlaneGroup+"/v1alpha2", "KamajiControlPlane", c.file.Name, plane)
}

func (c *newCluster) kubeadmConfig(pool spec.NodePool) object {
	// cloud-init fills in the braces. Cluster API matches a Node to its Machine by this form of the ProviderID.
	flags := []object{{"name": "cloud-provider", "value": "external"}, {"name": "provider-id", "value": kube.ProviderID{ServerID: "{{ instance_id }}"}.String()}}
	var labels []string
	restricted := machineconfig.RestrictedLabels(pool)
	for _, key := range sortedKeys(pool.Labels) {
		// The kubelet would not start with one of these.
		if _, forbidden := restricted[key]; !forbidden {
			labels = append(labels, key+"="+pool.Labels[key])
		}
	}
	if labels != nil {
		flags = append(flags, object{"name": "node-labels", "value": strings.Join(labels, ",")})
	}
	var taints []object
	for _, taint := range pool.Taints {
		pair, effect, _ := strings.Cut(taint, ":")
		key, value, _ := strings.Cut(pair, "=")
		taints = append(taints, omitEmpty(object{"key": key, "value": value, "effect": effect}))
	}
	config := object{"joinConfiguration": object{
		"nodeRegistration": omitEmpty(object{"name": "{{ local_hostname }}", "kubeletExtraArgs": flags, "taints": taints}),
	}}
	if servers := c.file.Talos.NTPServers; len(servers) > 0 {
		config["ntp"] = object{"enabled": true, "servers": servers}
	}
	return c.template(bootstrapGroup+"/v1beta2", "KubeadmConfigTemplate", pool, config)
}
