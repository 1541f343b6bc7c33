package controllerconfig

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/test/must"
)

// These are what clusters hold. Each later release must read them whole.
const (
	storedSettings = `{"owner": {"Name": "demo", "ClusterID": "0123456789ab"}, "projectID": "p", "karpenter": true, "kubeletCertificates": true,
		"pools": {"web": {"count": 1, "autoscale": {"max": 5, "flavors": ["m1.large"], "idleAfter": "5m"}}},
		"repair": {"enabled": true, "after": "5m", "maxUnhealthy": 34},
		"backup": {"schedule": "17 * * * *", "to": "s3://b/p", "recipients": ["age1"], "site": "0a1b2c3d",
			"keep": {"last": 1, "hourly": 2, "daily": 3, "weekly": 4, "monthly": 5},
			"s3": {"endpoint": "https://s3", "region": "r", "accessKeyID": "a", "secretAccessKey": "s", "caCert": "c"}}}`
	storedTemplate = `{"hash": "h", "flavor": "m1.large", "zones": ["az1"], "labels": {"a": "b"}, "taints": ["a:NoSchedule"], "architecture": "amd64", "cni": "flannel",
		"server": {"pool": "web", "diskGiB": 20, "volumeType": "fast", "noCinder": true, "imageID": "i", "leastDiskGiB": 10, "leastRAM": 1024,
			"talos": "v1.13.9", "kubernetes": "1.36.3", "contract": "v1.13", "antiAffinity": "soft", "privateEndpoint": "10.0.0.2", "publicEndpoint": "203.0.113.2",
			"nics": [{"networkID": "n", "subnetID": "s", "securityGroupIDs": ["g"]}], "settings": {"flavor": "m1.large"}},
		"config": {"text": "dA==", "joinKey": "aw==", "poolLabels": ["a"], "poolTaints": ["a:NoSchedule"]}}`
	storedLogin = `{"authURL": "https://keystone/v3", "region": "r", "interface": "public", "caCert": "c", "clientCert": "cc", "clientKey": "ck", "insecure": true,
		"applicationCredentialID": "i", "applicationCredentialSecret": "s", "userID": "u", "projectID": "p", "password": "w"}`
)

func holding(text string) *corev1.Secret {
	return &corev1.Secret{Data: map[string][]byte{"v1.json": []byte(text)}}
}

func TestStoredSecretsAreReadWhole(t *testing.T) {
	settings := must.Get(Decode[Settings](holding(storedSettings)))(t)
	template := must.Get(Decode[Template](holding(storedTemplate)))(t)
	login := must.Get(ReadLogin(holding(storedLogin)))(t)
	for stored, written := range map[string]*corev1.Secret{
		storedSettings: must.Get(Encode(SettingsSecret, settings))(t),
		storedTemplate: must.Get(Encode(TemplateSecret("web"), template))(t),
		storedLogin:    must.Get(EncodeLogin(login))(t),
	} {
		var want, got any
		must.Succeed(t, json.Unmarshal([]byte(stored), &want))
		must.Succeed(t, json.Unmarshal(written.Data["v1.json"], &got))
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s: %s", written.Name, diff)
		}
	}
}

func TestAnUnreadableSecretIsNotQuoted(t *testing.T) {
	_, err := Decode[Settings](holding(`{"karpenter": hunter2}`))
	if err == nil || !strings.Contains(err.Error(), "Run `up`") || strings.Contains(err.Error(), "'h'") {
		t.Errorf("got %v", err)
	}
}
