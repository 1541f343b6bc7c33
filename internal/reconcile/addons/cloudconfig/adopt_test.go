package cloudconfig

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
	"github.com/openstack-talos/openstack-talos/test/must"
)

func TestASecretGivesItsValuesBackWithoutTheLogin(t *testing.T) {
	const settings = `
loadBalancer: {create-monitor: true, internal-lb: false, monitor-delay: 7s, max-shared-lb: "3", node-selector: "a=b # \"c\"\t\\"}
loadBalancerClass: {"in side": {subnet-id: "007"}}
networking: {public-network-name: [one, two]}
`
	given := parse(t, settings+`global: {auth-url: "https://keystone", region: One, os-endpoint-type: internal, ca-file: /etc/config/ca.crt, user-id: me, password: hunter2}`)
	text := must.Get(must.Get(readValues(given))(t).write())(t)
	got := ValuesOf(&corev1.Secret{Data: map[string][]byte{ConfKey: text}}, &clouds.Cloud{AuthURL: "https://keystone", Region: "One", Interface: "public"})
	if diff := cmp.Diff(parse(t, settings+"global: {os-endpoint-type: internal}"), got); diff != "" {
		t.Error(diff)
	}
}
