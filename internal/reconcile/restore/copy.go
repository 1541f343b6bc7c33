package restore

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/csi"
	"github.com/openstack-talos/openstack-talos/internal/talos/backup"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// The restored controllers start before the API takes any write of ours. So what
// ties them to another cluster's resources is taken out of the snapshot beforehand.

const cloudSecretKey = "secrets/" + ccm.Namespace + "/" + cloudconfig.SecretName

// separation is what is taken out of a snapshot that may be another cluster's.
type separation struct {
	// own is true if the snapshot has a node of this very cluster.
	own bool
	// copy is true if the snapshot is of a cluster with another name, which may run in this very project.
	copy bool
	// hadCCM and hadCSI say which of our releases a copy must get anew.
	hadCCM, hadCSI bool
	// secrets names those that are removed.
	secrets []string
	// shared names the PersistentVolumes that a cluster of the same name has in common with the original, if that still runs.
	shared []string
}

// describe continues the detail of etcd's step.
func (s separation) describe() (text string) {
	if s.copy {
		text = ", as a copy that is cut off from the original's load balancers, floating IPs and volumes"
	}
	if len(s.secrets) > 0 {
		text += ", without the cloud login in " + problem.List(s.secrets)
	}
	if len(s.shared) > 0 {
		text += "; if the original still runs, both can write to and delete the volumes " + problem.List(s.shared)
	}
	return text
}

// separate notes the changes in objects.
func (d *Decision) separate(ctx context.Context, objects *backup.Objects) (s separation, err error) {
	nodes := objects.Keys("minions/")
	s.own = slices.ContainsFunc(nodes, func(key string) bool { return d.knowsNode(path.Base(key)) })
	if s.own {
		return s, nil
	}
	ownControlPlane := regexp.MustCompile(`^minions/` + regexp.QuoteMeta(d.file.Name+"-"+spec.ControlPlanePool) + `-[a-z0-9]+$`)
	s.copy = !slices.ContainsFunc(nodes, ownControlPlane.MatchString)

	// Under the same name, the original is this cluster or lives in another project, where a new credential cannot reach.
	found := backup.List[corev1.Secret](objects, "secrets/")
	for _, key := range objects.Keys("secrets/") {
		stays := key != cloudSecretKey
		if secret := found[key]; secret != nil {
			if stays, err = d.mayStay(ctx, objects, secret, s.copy); err != nil {
				return s, err
			}
		}
		if !stays {
			objects.Delete(key)
			s.secrets = append(s.secrets, strings.TrimPrefix(key, "secrets/"))
		}
	}
	if !s.copy {
		s.shared = sharedVolumes(objects)
		return s, nil
	}
	// This comes first, as it would bring back a workload that is removed below.
	separatePods(objects)
	s.hadCCM, s.hadCSI = removeRelease(objects, found, ccm.ReleaseName), removeRelease(objects, found, csi.ReleaseName)
	foreign := removeCCM(objects, s.hadCCM)
	separateServices(objects)
	separateVolumes(objects)
	// Our credentials are told by this UID.
	for key, namespace := range backup.List[corev1.Namespace](objects, "namespaces/"+ccm.Namespace) {
		if namespace.Name == ccm.Namespace {
			namespace.UID = uuid.NewUUID()
			objects.Replace(key, namespace)
		}
	}
	const next = "Restore it under its own name, which for a drill takes another project."
	switch {
	case len(objects.Unread) > 0:
		return s, problem.New("the snapshot is of a cluster with another name, "+
			"and a copy could reach its resources through objects that cannot be read: %s", problem.List(objects.Unread)).Next(next)
	case foreign || d.file.GitOps.Managed:
		return s, problem.New("the snapshot is of a cluster with another name, " +
			"and another tool manages its CCM, which in a copy would take over the original's load balancers").Next(next)
	}
	return s, nil
}

// knowsNode reports whether the node's server, or the port that it left, is this cluster's.
func (d *Decision) knowsNode(name string) bool {
	return d.observed.FreePort(name) || hasServer(d.observed, name)
}

// hasServer reports whether a fixed or a scaled node of that name has one.
func hasServer(observed *infra.Observed, name string) bool {
	return slices.ContainsFunc(slices.Concat(observed.Servers, observed.Scaled), func(server infra.Server) bool { return server.NodeName() == name })
}

// mayStay is false for a Secret with which a controller could reach the original's resources.
func (d *Decision) mayStay(ctx context.Context, objects *backup.Objects, secret *corev1.Secret, isCopy bool) (bool, error) {
	confs := cloudconfig.AccessIn(secret)
	if isCopy {
		return len(confs) == 0 && !holdsLogin(secret), nil
	}
	for _, access := range confs {
		// Other logins may rightly lead elsewhere, as those of the clusters that this one manages.
		if secret.Namespace != ccm.Namespace && !runsCinderCSI(objects, secret.Namespace) {
			return true, nil
		}
		if here, err := access.LeadsTo(ctx, d.observed.Session); !here {
			return false, err
		}
	}
	return true, nil
}

func runsCinderCSI(objects *backup.Objects, namespace string) bool {
	return slices.ContainsFunc(values(backup.List[corev1.Pod](objects, "pods/"+namespace+"/")), func(pod corev1.Pod) bool {
		return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return strings.Contains(c.Image, "cinder-csi-plugin") })
	})
}

// removeRelease takes out the workloads and the history of a release of ours, which bear the original's name.
func removeRelease(objects *backup.Objects, found map[string]*corev1.Secret, name string) (had bool) {
	records := objects.Keys(releaseKeys(name))
	if !slices.ContainsFunc(records, func(key string) bool { return found[key] != nil && found[key].Labels[keys.Managed] != "" }) {
		return false
	}
	objects.Delete(records...)
	for key, set := range backup.List[appsv1.DaemonSet](objects, "daemonsets/"+ccm.Namespace+"/") {
		if releaseOf(set.ObjectMeta) == name {
			objects.Delete(key)
		}
	}
	return true
}

func releaseKeys(name string) string {
	return "secrets/" + ccm.Namespace + "/sh.helm.release.v1." + name + ".v"
}

// releaseOf is "" for an object that Flux or Argo CD has taken over.
func releaseOf(object metav1.ObjectMeta) string {
	for _, keys := range []map[string]string{object.Labels, object.Annotations} {
		for key := range keys {
			if domain := path.Dir(key); strings.HasSuffix(domain, ".fluxcd.io") || domain == "argocd.argoproj.io" {
				return ""
			}
		}
	}
	return object.Annotations["meta.helm.sh/release-name"]
}

// removeCCM takes out the pods of our CCM, and reports whether the cluster has another.
func removeCCM(objects *backup.Objects, hadOurs bool) (foreign bool) {
	for _, set := range backup.List[appsv1.DaemonSet](objects, "daemonsets/"+ccm.Namespace+"/") {
		foreign = foreign || ccm.RunsIn(set.Spec.Template.Spec) && (!hadOurs || releaseOf(set.ObjectMeta) != ccm.ReleaseName)
	}
	for key, pod := range backup.List[corev1.Pod](objects, "pods/"+ccm.Namespace+"/") {
		if ccm.RunsIn(pod.Spec) {
			owner := metav1.GetControllerOf(pod)
			foreign = foreign || owner == nil || owner.Kind != "DaemonSet"
			objects.Delete(key)
		}
	}
	return foreign
}

// separateServices has each get a load balancer and an address of its own.
func separateServices(objects *backup.Objects) {
	for key, service := range backup.List[corev1.Service](objects, "services/specs/") {
		if service.Spec.Type != corev1.ServiceTypeLoadBalancer && service.Annotations[ccm.BalancerAnnotation] == "" && len(service.Finalizers) == 0 {
			continue
		}
		for _, name := range []string{ccm.BalancerAnnotation, "loadbalancer.openstack.org/load-balancer-address", "loadbalancer.openstack.org/port-id"} {
			delete(service.Annotations, name)
		}
		service.Spec.LoadBalancerIP, service.Status.LoadBalancer = "", corev1.LoadBalancerStatus{}
		// The CCM finds a Service's security group by this alone.
		service.UID = uuid.NewUUID()
		objects.Replace(key, service)
	}
}

var (
	// keystoneSetting is a name that only a login to OpenStack has: in an openrc, in Manila's keys, or in a clouds.yaml.
	keystoneSetting = regexp.MustCompile(`(?im)(^|[^a-z0-9])os[-_](auth_?url|password)\b|application[-_]?credential[-_]?secret|^(clouds|secure)\.ya?ml$`)
	// OAuth's settings have an auth URL too, but none of Keystone's scopes.
	authURLSetting = regexp.MustCompile(`(?i)auth[-_]?url`)
	scopeSetting   = regexp.MustCompile(`(?i)(domain|project)[-_]?(name|id)|tenant[-_]?name`)
)

// holdsLogin reports whether the Secret's keys or texts show a login to OpenStack in another form than a cloud.conf.
func holdsLogin(secret *corev1.Secret) bool {
	var text []byte
	for key, value := range secret.Data {
		text = append(append(text, "\n"+key+"\n"...), value...)
	}
	return keystoneSetting.Match(text) || authURLSetting.Match(text) && scopeSetting.Match(text)
}

// Nodes find each other through Talos's discovery service by a key. With the same
// one, KubePrism would mix the API servers of a copy and its original.

// ownDiscoveryKey is the same on every machine, and whether the run was given the original's secrets or the copy's.
func ownDiscoveryKey(bundle *secrets.Bundle, observed *infra.Observed) string {
	mac := hmac.New(sha256.New, bundle.Certs.Etcd.Key)
	mac.Write([]byte(strings.Join([]string{"openstack-talos discovery", observed.Owner.Name, observed.ProjectID, observed.Region}, "\x00")))
	return base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

// WithOwnDiscovery returns the secrets with that key. They are for a cluster that a restore builds anew, or has built.
func WithOwnDiscovery(bundle *secrets.Bundle, observed *infra.Observed) *secrets.Bundle {
	own := *bundle
	own.Cluster = &secrets.Cluster{ID: bundle.Cluster.ID, Secret: ownDiscoveryKey(bundle, observed)}
	return &own
}

// recordDiscovery comes before the first server, after which nothing else tells a copy from its original.
func (r *runner) recordDiscovery(ctx context.Context) error {
	if r.observed.OwnDiscovery() || r.secrets.Cluster.Secret != ownDiscoveryKey(r.secrets, r.observed) {
		return nil
	}
	return r.Layout.RecordOwnDiscovery(ctx)
}
