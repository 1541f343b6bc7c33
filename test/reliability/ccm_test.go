//go:build linux

package reliability

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/labtest"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func (w *world) expose(name string, annotations map[string]string) {
	_, err := w.Kube().CoreV1().Services("default").Create(w.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: annotations},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 8080}}},
	}, metav1.CreateOptions{})
	w.Must(err)
}

// addressOf waits for the CCM, and returns the Service's floating IP.
func (w *world) addressOf(name string) resource {
	var ingress []corev1.LoadBalancerIngress
	services := w.Kube().CoreV1().Services("default")
	w.until("the Service "+name, func() bool {
		service, err := services.Get(w.Context(), name, metav1.GetOptions{})
		w.Must(err)
		ingress = service.Status.LoadBalancer.Ingress
		return len(ingress) > 0
	})
	w.settle()
	return w.find("floatingip", `"`+ingress[0].IP+`"`)
}

// This has the writes that only a running cluster leads to. OVN, because there the CCM makes security groups too.
func TestTwoClustersWithTheRealCCM(t *testing.T) {
	tier.E2E(t)
	l := labtest.Start(t, lab.Options{Shape: "ovn"})
	t.Parallel()
	w, other := inLab(t, l, "demo", onePlane), inLab(t, l, "dem", onePlane)
	w.Environ["OS_CLOUD"], other.Environ["OS_CLOUD"] = "lab-password", "lab-password" // which can make credentials
	install := upTo(cluster.Installed)
	other.run(install)
	other.expose("web", nil)
	other.addressOf("web")
	others := w.inventory()

	credential := write{"POST keystone /v3/users/ID/application_credentials", 1}
	w.killAt(stop{credential, false}, install)
	w.killAt(stop{credential, true}, install)
	w.killAt(stop{write{"DELETE keystone /v3/users/ID/application_credentials/ID", 1}, true}, install)
	w.run(install)
	if made := w.since(others).Only("application_credential"); len(made) != 1 {
		t.Errorf("the cluster has these credentials:\n%s", made)
	}
	w.expose("web", nil)
	w.expose("shop", map[string]string{"loadbalancer.openstack.org/keep-floatingip": "true"})
	web, shop := w.addressOf("web"), w.addressOf("shop")
	if !slices.ContainsFunc(w.since(others).Only("security_group"), func(group simulator.Item) bool { return strings.HasPrefix(group.Name, "lb-sg-") }) {
		t.Error("the CCM made no security group")
	}
	whole := w.census()

	// Someone thinks better of a down. The Service must not lose its address.
	takeOver := write{"PUT neutron /v2.0/floatingips/ID", 1}
	for _, after := range []bool{false, true} {
		w.killAt(stop{takeOver, after}, down)
		w.run(install)
		w.mustBeUp(whole, 1)
		if now := w.addressOf("web"); now.id() != web.id() || now["description"] != web["description"] {
			t.Errorf("the Service has %v, and had %v", now, web)
		}
	}

	// The second run cannot ask the cluster any more, and still releases what the first would have.
	w.killAt(stop{write{"DELETE nova /v2.1/servers/ID", 1}, true}, down)
	w.settle()
	w.killAt(stop{write{"DELETE keystone /v3/users/ID/application_credentials/ID", 1}, true}, down)
	var removal cluster.Removal
	w.run(downWith(cluster.DownOptions{}, &removal))
	w.mustKeep(removal, map[string]string{shop.id(): "default/shop"})
	w.as("lab").do("DELETE", "floatingips/"+shop.id(), "")
	w.mustHold(others)

	// The other's CCM still works.
	other.expose("shop", map[string]string{"loadbalancer.openstack.org/keep-floatingip": "true"})
	shop = other.addressOf("shop")
	other.run(downWith(cluster.DownOptions{}, &removal))
	other.mustKeep(removal, map[string]string{shop.id(): "is annotated to keep it"})
	w.as("lab").do("DELETE", "floatingips/"+shop.id(), "")
	w.mustHold(w.before)
}
