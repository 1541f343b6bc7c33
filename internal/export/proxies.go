package export

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/catalog/firewall"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/csi"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

const (
	// The Helm add-on provider takes charts only from a repository, so the upstream ones stand in for ours.
	upstreamCharts = "https://kubernetes.github.io/cloud-provider-openstack"

	credentialsSecret = "cloud-credentials"
	credentialsFolder = "/etc/openstack"

	// These stand in the values for what the add-on provider fills in.
	subnetPlaceholder          = "openstack-talos-fills-in-the-subnet"
	externalNetworkPlaceholder = "openstack-talos-fills-in-the-external-network"
	apiHostPlaceholder         = "openstack-talos-fills-in-the-api-host"
)

// valuesTemplate converts values to the Go template that the add-on provider expects. It escapes the user's braces,
// and replaces the placeholders.
func valuesTemplate(values []byte) string {
	return strings.NewReplacer(
		"{{", `{{ "{{" }}`,
		subnetPlaceholder, "{{ (index .InfraCluster.status.network.subnets 0).id }}",
		externalNetworkPlaceholder, `{{ dig "status" "externalNetwork" "id" "" .InfraCluster }}`,
		apiHostPlaceholder, "{{ .Cluster.spec.controlPlaneEndpoint.host }}",
	).Replace(string(values))
}

// addReleases writes a HelmChartProxy for each release, and what must be in the new cluster beside them.
func (c *newCluster) addReleases(ctx context.Context) error {
	options, err := c.ccmOptions()
	if err != nil {
		return err
	}
	manager, err := c.upstreamCCM(options)
	if err != nil {
		return err
	}
	releases := []addons.Release{manager}
	if !c.file.CSI.Off() {
		driver, err := c.upstreamCSI(ctx, options)
		if err != nil {
			return err
		}
		releases = append(releases, driver)
	}
	// No address is reserved here.
	file := *c.file
	file.Ingress.ReserveAddress = false
	file.Kubernetes.KubeletCertificates = new(false) // Nothing would approve them, so metrics-server must do without.
	releases = append(releases, addons.Resolve(&file, addons.Addresses{})...)
	if c.hosted && file.CNI.Name == spec.CNIFlannel {
		releases = append(releases, addons.Release{
			Name: spec.CNIFlannel, Namespace: "kube-flannel", Field: "cni", PodSecurity: "privileged",
			Repository: "https://flannel-io.github.io/flannel", Chart: "flannel", Version: catalog.FlannelChart,
			Values: object{"podCidr": file.Kubernetes.PodCIDR, "flannel": object{"backendPort": firewall.PortVXLAN}},
		})
	}
	for _, r := range releases {
		if r.CNI && c.hosted {
			c.adaptToKubeadm(r.Values)
		}
		c.addProxy(ctx, r)
	}
	if err := ctx.Err(); err != nil {
		return err
	}

	var objects []object
	resources := []object{{"kind": "Secret", "name": file.Name + "-" + credentialsSecret}}
	if labelled := namespaces(releases, true); len(labelled) > 0 {
		holder := c.object("v1", "ConfigMap", file.Name+"-namespaces", nil)
		holder["data"] = object{"namespaces.yaml": string(c.encode(labelled...))}
		objects, resources = append(objects, holder), append(resources, object{"kind": "ConfigMap", "name": nameOf(holder)})
	}
	c.add("resources.yaml", append(objects, c.object("addons.cluster.x-k8s.io/v1beta2", "ClusterResourceSet", file.Name, object{
		"clusterSelector": c.selector(), "resources": resources, "strategy": "Reconcile",
	}))...)
	return nil
}

func (c *newCluster) selector() object {
	return object{"matchLabels": object{clusterLabel: c.file.Name}}
}

// namespaces returns the releases' namespaces, without the built-in ones that have no Pod Security level. With
// onlyLabelled, it returns only those that have a level.
func namespaces(releases []addons.Release, onlyLabelled bool) []object {
	levels := map[string]string{}
	for _, r := range releases {
		levels[r.Namespace] = cmp.Or(levels[r.Namespace], r.PodSecurity)
	}
	var objects []object
	for _, name := range sortedKeys(levels) {
		namespace := newObject("v1", "Namespace", "", name, nil)
		if levels[name] != "" {
			ensureMap(namespace, "metadata", "labels")["pod-security.kubernetes.io/enforce"] = levels[name]
		} else if onlyLabelled || name == "default" || name == "kube-system" {
			continue
		}
		objects = append(objects, namespace)
	}
	return objects
}

func (c *newCluster) addProxy(ctx context.Context, r addons.Release) {
	switch {
	case r.Chart == "":
		c.note(r.Field, "%s is left out: the Helm add-on provider installs no kustomization.", r.Name)
		return
	case r.Local:
		c.note(r.Field+".chart", "%s is left out: the Helm add-on provider takes charts only from a repository.", r.Name)
		return
	}
	file := "releases/" + r.Name + ".yaml"
	// An add-on that cannot be exported in full is held back. The others are not, as no node gets ready without them.
	held, optional := false, strings.HasPrefix(r.Field, "addons")
	lacks := func(field, why string) {
		held = optional
		if held {
			why += " So kustomization.yaml does not list " + file + "."
		}
		c.note(field, "%s", why)
	}
	if r.Kustomize != "" {
		lacks(r.Field+".kustomize", "The Helm add-on provider applies no overlay.")
	}
	c.traceSecrets(ctx, r)
	found := c.scanner.inValues(r.Field+".values", r.Values)
	for _, f := range found {
		lacks(f.field, "It may be secret, and the Helm add-on provider reads no Secret, so it is left out. See --not-secret.")
	}
	withhold(r.Values, found)
	values := c.encode(r.Values)
	if strings.Contains(string(values), spec.IngressAddress) {
		lacks(r.Field+".values", "They use "+spec.IngressAddress+", and no address is reserved.")
	}
	if r.Repository == "" {
		r.Repository, r.Chart = splitOCI(r.Chart)
	}
	// Two clusters in a namespace must not come to the same name, as a with b-c and a-b with c would.
	name := c.file.Name + "-" + r.Name
	name = strings.TrimRight(name[:min(len(name), 57)], "-") + "-" + digest([]string{c.file.Name, r.Name}, 5)
	proxy := c.object("addons.cluster.x-k8s.io/v1alpha1", "HelmChartProxy", name, omitEmpty(object{
		"clusterSelector": c.selector(), "repoURL": r.Repository, "chartName": r.Chart, "version": r.Version,
		"releaseName": r.Name, "namespace": r.Namespace, "valuesTemplate": valuesTemplate(values),
		"options": object{"install": object{"createNamespace": true}},
	}))
	if held {
		c.Files[file] = c.encode(proxy)
	} else {
		c.add(file, proxy)
	}
}

func (c *newCluster) ccmOptions() (ccm.Options, error) {
	file := c.file
	options := ccm.Options{
		Desired: cloudconfig.Desired{
			// The OpenStack provider names its own resources so, which must be unique in the project too.
			ClusterName:       c.namespace + "-" + file.Name,
			SubnetID:          subnetPlaceholder,
			FloatingNetworkID: externalNetworkPlaceholder,
			Provider:          file.Endpoint.OctaviaProvider(),
			NoLoadBalancers:   lacksLoadBalancer(file.Endpoint),
			InternalOnly:      file.Endpoint.Mode == spec.ModeDirect,
			Values:            file.CCM.Values,
			// The provider opens NodePorts on workers only.
			ManageSecurityGroups: !c.hosted && file.SchedulableControlPlanes(),
		},
		KubernetesVersion: c.talos.KubernetesVersion,
		Chart:             upstreamCharts + "/openstack-cloud-controller-manager@" + catalog.UpstreamCloudCharts,
	}
	if options.Provider == "" && !options.NoLoadBalancers && options.Setting("LoadBalancer", "lb-provider") == "" {
		c.note("endpoint.provider", "The file names none, so the CCM asks Octavia for amphora. On a cloud with only OVN, set it.")
	}
	if c.hosted {
		// The API's Service address works only once kube-proxy or a CNI does.
		options.Env = map[string]string{"KUBERNETES_SERVICE_HOST": apiHostPlaceholder, "KUBERNETES_SERVICE_PORT": fmt.Sprint(firewall.PortKubernetes)}
		return options, nil
	}
	host, err := machineconfig.ControlPlaneHost(c.talos)
	options.KubePrism, options.Env = host.KubePrism, map[string]string{}
	for name, value := range host.Proxy {
		// The patch's note tells of a proxy with a login.
		if !strings.Contains(value, "@") {
			options.Env[name] = machineconfig.WithoutPlaceholders(c.talos, value)
		}
	}
	return options, err
}

// withCredentials adds the volume with clouds.yaml to a chart's volumes and mounts.
func withCredentials(values object, volumes, mounts string) {
	for key, entry := range map[string]object{
		volumes: {"name": credentialsSecret, "secret": object{"secretName": credentialsSecret}},
		mounts:  {"name": credentialsSecret, "mountPath": credentialsFolder, "readOnly": true},
	} {
		list, _ := values[key].([]any)
		values[key] = append(slices.Clone(list), entry)
	}
}

func (c *newCluster) upstreamCCM(options ccm.Options) (addons.Release, error) {
	built, err := options.Release()
	if err != nil {
		return addons.Release{}, err
	}
	conf, omitted, err := options.ConfWithoutLogin(credentialsFolder+"/clouds.yaml", cmp.Or(c.file.CCM.CredentialCloud, c.cloudEntry()), c.file.Region)
	if err != nil {
		return addons.Release{}, err
	}
	for _, key := range omitted {
		c.note("ccm.values.cloudConfig.global."+key, "The login comes from the clouds.yaml in Secret %s-%s.", c.file.Name, credentialsSecret)
	}
	values := built.Values
	values["cloudConfigContents"], ensureMap(values, "secret")["create"] = string(conf), true
	// The chart's own checksum does not cover that text.
	ensureMap(values, "podAnnotations")[keys.ConfigChecksum] = "sha256-" + digest(string(conf), 16)
	withCredentials(values, "extraVolumes", "extraVolumeMounts")
	if _, set := values["nodeSelector"]; c.hosted && !set {
		values["nodeSelector"] = nil // There are no control-plane nodes.
	}
	r := addons.Release{Name: built.Name, Namespace: built.Namespace, Field: "ccm", Values: values, Kustomize: c.file.CCM.Kustomize}
	if given := c.file.CCM.Chart; given != "" && !parseChartReference(&r, given) {
		c.note("ccm.chart", "The upstream chart takes its place: the Helm add-on provider needs a repository's URL, without a login.")
	}
	if r.Chart == "" {
		parseChartReference(&r, options.Chart)
	}
	return r, nil
}

// parseChartReference reads a chart of the form REPOSITORY-URL/NAME@VERSION or oci://HOST/PATH:VERSION, and reports whether it is one.
func parseChartReference(r *addons.Release, reference string) bool {
	at := strings.LastIndex(reference, "/")
	if !strings.Contains(reference, "://") || strings.HasSuffix(reference, ".tgz") || strings.ContainsAny(reference[:at], "@?") {
		return false
	}
	repository, last := reference[:at], reference[at+1:]
	if strings.HasPrefix(reference, "oci://") {
		if strings.Contains(last, "@") {
			return false
		}
		name, version, _ := strings.Cut(last, ":")
		r.Chart, r.Version = repository+"/"+name, version
	} else {
		r.Repository = repository
		r.Chart, r.Version, _ = strings.Cut(last, "@")
	}
	return true
}

// upstreamCSI translates the file's CSI settings to the values of the upstream chart.
func (c *newCluster) upstreamCSI(ctx context.Context, manager ccm.Options) (addons.Release, error) {
	// This chart's controller runs on the pod network.
	manager.KubePrism = false
	if c.hosted {
		manager.Env = nil
	}
	built, err := csi.Release(csi.Options{CSI: c.file.CSI, CCM: manager})
	if err != nil {
		return addons.Release{}, err
	}
	built.Overlay = ""
	objects, err := objectsOf(ctx, built, c.talos.KubernetesVersion)
	if err != nil {
		return addons.Release{}, err
	}
	classes := slices.DeleteFunc(objects, func(o object) bool { return o["kind"] != "StorageClass" })
	ours := built.Values
	for _, key := range sortedKeys(c.file.CSI.Values) {
		if !slices.Contains([]string{"storageClasses", "image", "imagePullSecrets", "logVerbosityLevel", "topology"}, key) {
			c.note("csi.values."+key, "The upstream chart takes the place of the embedded one, and names its values otherwise.")
		}
	}
	reach, err := manager.Reach()
	if err != nil {
		return addons.Release{}, err
	}
	inherited, _ := reach["extraVolumeMounts"].([]any)
	plugin := omitEmpty(object{
		"image": ours["image"], "extraEnv": reach["extraEnv"], "volumes": reach["extraVolumes"],
		// These replace the chart's own, which name a host folder that Talos lacks.
		"volumeMounts": append(inherited, object{"name": "cloud-config", "mountPath": "/etc/config", "readOnly": true}),
	})
	withCredentials(plugin, "volumes", "volumeMounts")
	for part, key := range map[string]string{"controllerPlugin": "volumes", "nodePlugin": "nodes"} {
		if ensureMap(ours, "topology")[key] == false {
			ensureMap(plugin, part)["extraArgs"] = "- --with-topology=false"
		}
	}
	if aliases := reach["hostAliases"]; aliases != nil {
		ensureMap(plugin, "controllerPlugin")["hostAliases"] = aliases
	}
	if c.file.CSI.Zone == "" {
		c.note("csi.zone", "The file names none, so Cinder is taken to have Nova's zones. If it has others, set it.")
	}
	values := omitEmpty(object{
		"clusterID": manager.ClusterName, "csi": object{"plugin": plugin},
		"imagePullSecrets": ours["imagePullSecrets"], "logVerbosityLevel": ours["logVerbosityLevel"],
		"secret":       object{"enabled": true, "create": false, "hostMount": false, "name": cloudconfig.SecretName},
		"storageClass": object{"enabled": false, "custom": string(c.encode(classes...))},
	})
	return addons.Release{
		Name: built.Name, Namespace: built.Namespace, Field: "csi", Values: values, Kustomize: c.file.CSI.Kustomize,
		Repository: upstreamCharts, Chart: "openstack-cinder-csi", Version: catalog.UpstreamCloudCharts,
	}, nil
}

// adaptToKubeadm removes the assumptions that a CNI's values make about Talos and control-plane nodes.
func (c *newCluster) adaptToKubeadm(values object) {
	switch c.file.CNI.Name {
	case spec.CNICilium:
		if values["k8sServiceHost"] == "localhost" {
			values["k8sServiceHost"], values["k8sServicePort"] = apiHostPlaceholder, firewall.PortKubernetes
		}
	case spec.CNIKubeOVN:
		values["masterNodesLabels"] = cmp.Or(c.file.CNI.Values["masterNodesLabels"], any(object{"kube-ovn/role": "master"}))
		ensureMap(values, "ovsOvn")["disableModulesManagement"] = false
		c.note("cni.name", "Kube-OVN's databases need nodes. Give a pool of one or three workers the label kube-ovn/role: master.")
	}
}

// splitOCI splits an OCI reference without a tag into its repository and the chart's name.
func splitOCI(reference string) (repository, chart string) {
	repository, chart = path.Split(reference)
	return strings.TrimSuffix(repository, "/"), chart
}
