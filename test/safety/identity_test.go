//go:build linux

package safety

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	clientconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"github.com/siderolabs/talos/pkg/machinery/role"

	"github.com/openstack-talos/openstack-talos/internal/store/userconfig"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
)

func TestUpRefusesTheWrongIdentity(t *testing.T) {
	l := cheapLab(t)
	owner := newDesk(t, l)
	id := owner.build(quickSecrets()).ID
	owner.adopts(id, cluster.UpOptions{})

	stranger := newDesk(t, l)
	others := cluster.UpOptions{Secrets: stranger.putSecrets(quickSecrets())}
	stranger.refused(cluster.UpOptions{}, id, "no state folder", "--talosconfig")
	stranger.refused(others, id, "no state folder")
	stranger.refused(cluster.UpOptions{Secrets: others.Secrets, Talosconfig: "x"}, "Give one of them")
	owner.refused(others, "the given secrets are those of the cluster", id)

	owner.env["OS_CLOUD"] = "lab-admin"
	owner.refused(cluster.UpOptions{}, "lives in the project "+l.Simulator.ProjectID(), "(admin)", "--os-cloud")
	owner.env["OS_CLOUD"] = "lab"

	record := owner.get(state("state.json"))
	owner.put(state("state.json"), strings.Replace(record, "RegionOne", "RegionTwo", 1))
	owner.refused(cluster.UpOptions{}, "region RegionTwo", "region RegionOne")

	// Another address of the same cloud is fine, as the cluster is found there.
	moved := strings.Replace(record, "127.0.0.1", "127.0.0.2", 1)
	owner.put(state("state.json"), moved)
	owner.adopts(id, cluster.UpOptions{})

	renamed := newDesk(t, l)
	renamed.put(state("state.json"), record)
	renamed.put(state("secrets.yaml"), owner.get(state("secrets.yaml")))
	check(t, os.Rename(renamed.path(state("")), renamed.path(".openstack-talos/other")))
	renamed.put("cluster.yaml", strings.Replace(clusterFile, "demo", "other", 1))
	renamed.refused(cluster.UpOptions{}, `is that of the cluster "demo"`)

	// An old copy of the folder, after the name has gone to a new cluster.
	old := newDesk(t, l)
	old.put(state("state.json"), moved)
	old.put(state("secrets.yaml"), owner.get(state("secrets.yaml")))
	must(owner.cluster().Down(t.Context(), cluster.DownOptions{}))
	old.refused(cluster.UpOptions{}, "lives in the cloud at http://127.0.0.2", "holds nothing of it")
	old.put(state("state.json"), record)
	old.refused(cluster.UpOptions{}, stranger.build(quickSecrets()).ID, "holds the secrets of "+id)
}

func talosContext(bundle *secrets.Bundle, as role.Role) *clientconfig.Context {
	certificate := must(bundle.GenerateTalosAPIClientCertificate(role.MakeSet(as)))
	// Nothing listens there: the address must come from the cloud.
	return clientconfig.NewConfig("c", []string{"127.0.0.1:1"}, bundle.Certs.OS.Crt, certificate).Contexts["c"]
}

func TestALostFolderIsRebuilt(t *testing.T) {
	l, bundle := cheapLab(t), quickSecrets()
	owner, d := newDesk(t, l), newDesk(t, l)
	file := clientconfig.Config{Context: "prod", Contexts: map[string]*clientconfig.Context{
		"prod": talosContext(quickSecrets(), role.Admin), "viewer": talosContext(bundle, role.Reader), "bare": {},
	}}
	given := cluster.UpOptions{Talosconfig: d.put("given", string(must(file.Bytes())))}
	d.refused(given, `has no cluster "demo"`)
	id := owner.build(bundle).ID
	d.refused(given, "no context of", `"prod": `, `"viewer": `, "os:admin")
	d.refused(cluster.UpOptions{Talosconfig: d.put("junk", "contexts: [1]")}, "is not a talosconfig")
	d.refused(cluster.UpOptions{Talosconfig: d.put("empty", "")}, "no context with a client certificate")

	file.Contexts["renamed"] = talosContext(bundle, role.Admin)
	d.put("given", string(must(file.Bytes())))
	given.Until = cluster.Active
	if plan := must(d.cluster().Plan(t.Context(), given)); plan.ID != id || len(plan.Changes) > 0 || d.has(".openstack-talos") {
		t.Errorf("plan gave %+v, or made a folder", plan)
	}
	for _, opts := range []cluster.UpOptions{given, {Secrets: owner.path("secrets.yaml")}} {
		for _, lost := range []string{"", "secrets.yaml", "state.json"} {
			check(t, os.RemoveAll(d.path(state(lost))))
			d.refused(cluster.UpOptions{}, "state folder")
			d.adopts(id, opts)
			for _, name := range []string{state("secrets.yaml"), state("state.json")} {
				if d.get(name) != owner.get(name) {
					t.Errorf("%s is not as it was", name)
				}
			}
		}
	}
	d.put(state("secrets.yaml"), "half a file")
	d.refused(given, "damaged state folder")
}

func TestATeamSharesAnEncryptedFolder(t *testing.T) {
	l, bundle := cheapLab(t), quickSecrets()
	first, second := newDesk(t, l), newDesk(t, l)
	one, two := must(age.GenerateX25519Identity()), must(age.GenerateX25519Identity())
	first.env["SOPS_AGE_KEY"], second.env["SOPS_AGE_KEY"] = one.String(), two.String()
	readers := func(keys string) {
		for _, d := range []*desk{first, second} {
			d.put("cluster.yaml", clusterFile+"state: {ageRecipients: ["+keys+"]}\n")
		}
	}
	pull := func() {
		for _, name := range []string{state("state.json"), state("secrets.yaml.age")} {
			second.put(name, first.get(name))
		}
	}
	readers(two.Recipient().String())
	first.refused(cluster.UpOptions{}, "would lock you out")
	readers(one.Recipient().String())
	id := first.build(bundle).ID
	pull()
	second.refused(cluster.UpOptions{}, "none of your age identities")

	readers(one.Recipient().String() + ", " + two.Recipient().String())
	first.refused(cluster.UpOptions{}, "nobody approved")
	must(first.up(cluster.UpOptions{Approve: func(plan *cluster.Plan) error {
		if want := two.Recipient().String() + " can read the secrets"; len(plan.Changes) != 1 || plan.Changes[0].Detail != want {
			t.Errorf("want the change %q, got %+v", want, plan.Changes)
		}
		return nil
	}}))
	pull()
	second.adopts(id, cluster.UpOptions{})
	// A file that was cut short must not put the secrets on the disk in the clear.
	second.put("cluster.yaml", clusterFile)
	second.refused(cluster.UpOptions{}, "nobody approved")
	readers(one.Recipient().String() + ", " + two.Recipient().String())
	for _, d := range []*desk{first, second} {
		if d.has(state("secrets.yaml")) || strings.Contains(d.get(state("secrets.yaml.age")), bundle.Cluster.Secret) {
			t.Error("the secrets are stored in the clear")
		}
	}
}

var clientCertificate = regexp.MustCompile(`(?:crt|client-certificate-data): (\S+)`)

func TestUpRenewsClientCertificates(t *testing.T) {
	d, bundle := newDesk(t, cheapLab(t)), quickSecrets()
	built := d.build(bundle)
	files := []string{"kubeconfig", "talosconfig", state("kubeconfig"), state("talosconfig")}
	var place struct{ ProjectID, Region string }
	if err := json.Unmarshal([]byte(d.get(state("state.json"))), &place); err != nil {
		t.Fatal(err)
	}
	to := userconfig.Cluster{
		Name: "demo", ID: built.ID, ProjectID: place.ProjectID, Region: place.Region, Secrets: bundle, KubernetesHost: strings.TrimPrefix(built.Endpoint.URL, "https://"),
	}
	const day = 24 * time.Hour
	// From a certificate's age to the days it has left after up.
	for age, want := range map[time.Duration]time.Duration{300: 65, 350: 365, 400: 365} {
		issued := time.Now().Add(-age * day)
		old := [][]byte{must(userconfig.Kubeconfig(to, nil, issued)), must(userconfig.Talosconfig(to, nil, issued))}
		for i, name := range files {
			d.put(name, string(old[i%2]))
		}
		d.adopts(built.ID, cluster.UpOptions{})
		for _, name := range files {
			found := clientCertificate.FindAllStringSubmatch(d.get(name), -1)
			if len(found) != 1 {
				t.Fatalf("%s has %d client certificates", name, len(found))
			}
			block, _ := pem.Decode(must(base64.StdEncoding.DecodeString(found[0][1])))
			if left := time.Until(must(x509.ParseCertificate(block.Bytes)).NotAfter).Round(day) / day; left != want {
				t.Errorf("%s: a certificate of %d days has %d left, want %d", name, age, left, want)
			}
		}
	}
}
