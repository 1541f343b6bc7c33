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
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testsecrets"
)

func TestUpRefusesTheWrongIdentity(t *testing.T) {
	l := cheapLab(t)
	owner := newDesk(t, l)
	id := owner.build(testsecrets.New()).ID
	owner.adopts(id, cluster.UpOptions{})

	stranger := newDesk(t, l)
	others := cluster.UpOptions{Secrets: stranger.WriteSecrets(testsecrets.New())}
	stranger.refused(cluster.UpOptions{}, id, "no state folder", "--talosconfig")
	stranger.refused(others, id, "no state folder")
	stranger.refused(cluster.UpOptions{Secrets: others.Secrets, Talosconfig: "x"}, "Give one of them")
	owner.refused(others, "the given secrets are those of the cluster", id)

	owner.Environ["OS_CLOUD"] = "lab-admin"
	owner.refused(cluster.UpOptions{}, "lives in the project "+l.Simulator.ProjectID(), "(admin)", "--os-cloud")
	owner.Environ["OS_CLOUD"] = "lab"

	record := owner.ReadFile(state("state.json"))
	owner.WriteFile(state("state.json"), strings.Replace(record, "RegionOne", "RegionTwo", 1))
	owner.refused(cluster.UpOptions{}, "region RegionTwo", "region RegionOne")

	// Another address of the same cloud is fine, as the cluster is found there.
	moved := strings.Replace(record, "127.0.0.1", "127.0.0.2", 1)
	owner.WriteFile(state("state.json"), moved)
	owner.adopts(id, cluster.UpOptions{})

	renamed := newDesk(t, l)
	renamed.WriteFile(state("state.json"), record)
	renamed.WriteFile(state("secrets.yaml"), owner.ReadFile(state("secrets.yaml")))
	must.Succeed(t, os.Rename(renamed.Path(state("")), renamed.Path(".openstack-talos/other")))
	renamed.WriteFile("cluster.yaml", strings.Replace(clusterFile, "demo", "other", 1))
	renamed.refused(cluster.UpOptions{}, `is that of the cluster "demo"`)

	// An old copy of the folder, after the name has gone to a new cluster.
	old := newDesk(t, l)
	old.WriteFile(state("state.json"), moved)
	old.WriteFile(state("secrets.yaml"), owner.ReadFile(state("secrets.yaml")))
	must.Value(owner.Open(nil).Down(t.Context(), cluster.DownOptions{}))
	old.refused(cluster.UpOptions{}, "lives in the cloud at http://127.0.0.2", "holds nothing of it")
	old.WriteFile(state("state.json"), record)
	old.refused(cluster.UpOptions{}, stranger.build(testsecrets.New()).ID, "holds the secrets of "+id)
}

func talosContext(bundle *secrets.Bundle, as role.Role) *clientconfig.Context {
	certificate := must.Value(bundle.GenerateTalosAPIClientCertificate(role.MakeSet(as)))
	// Nothing listens there: the address must come from the cloud.
	return clientconfig.NewConfig("c", []string{"127.0.0.1:1"}, bundle.Certs.OS.Crt, certificate).Contexts["c"]
}

func TestALostFolderIsRebuilt(t *testing.T) {
	l, bundle := cheapLab(t), testsecrets.New()
	owner, d := newDesk(t, l), newDesk(t, l)
	file := clientconfig.Config{Context: "prod", Contexts: map[string]*clientconfig.Context{
		"prod": talosContext(testsecrets.New(), role.Admin), "viewer": talosContext(bundle, role.Reader), "bare": {},
	}}
	given := cluster.UpOptions{Talosconfig: d.WriteFile("given", string(must.Value(file.Bytes())))}
	d.refused(given, `has no cluster "demo"`)
	id := owner.build(bundle).ID
	d.refused(given, "no context of", `"prod": `, `"viewer": `, "os:admin")
	d.refused(cluster.UpOptions{Talosconfig: d.WriteFile("junk", "contexts: [1]")}, "is not a talosconfig")
	d.refused(cluster.UpOptions{Talosconfig: d.WriteFile("empty", "")}, "no context with a client certificate")

	file.Contexts["renamed"] = talosContext(bundle, role.Admin)
	d.WriteFile("given", string(must.Value(file.Bytes())))
	given.Until = cluster.Active
	if plan := must.Value(d.Open(nil).Plan(t.Context(), given)); plan.ID != id || len(plan.Changes) > 0 || d.Exists(".openstack-talos") {
		t.Errorf("plan gave %+v, or made a folder", plan)
	}
	for _, opts := range []cluster.UpOptions{given, {Secrets: owner.Path("secrets.yaml")}} {
		for _, lost := range []string{"", "secrets.yaml", "state.json"} {
			must.Succeed(t, os.RemoveAll(d.Path(state(lost))))
			d.refused(cluster.UpOptions{}, "state folder")
			d.adopts(id, opts)
			for _, name := range []string{state("secrets.yaml"), state("state.json")} {
				if d.ReadFile(name) != owner.ReadFile(name) {
					t.Errorf("%s is not as it was", name)
				}
			}
		}
	}
	d.WriteFile(state("secrets.yaml"), "half a file")
	d.refused(given, "damaged state folder")
}

func TestATeamSharesAnEncryptedFolder(t *testing.T) {
	l, bundle := cheapLab(t), testsecrets.New()
	first, second := newDesk(t, l), newDesk(t, l)
	one, two := must.Value(age.GenerateX25519Identity()), must.Value(age.GenerateX25519Identity())
	first.Environ["SOPS_AGE_KEY"], second.Environ["SOPS_AGE_KEY"] = one.String(), two.String()
	readers := func(keys string) {
		for _, d := range []*desk{first, second} {
			d.WriteFile("cluster.yaml", clusterFile+"state: {ageRecipients: ["+keys+"]}\n")
		}
	}
	pull := func() {
		for _, name := range []string{state("state.json"), state("secrets.yaml.age")} {
			second.WriteFile(name, first.ReadFile(name))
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
	must.Value(first.up(cluster.UpOptions{Approve: func(plan *cluster.Plan) error {
		if want := two.Recipient().String() + " can read the secrets"; len(plan.Changes) != 1 || plan.Changes[0].Detail != want {
			t.Errorf("want the change %q, got %+v", want, plan.Changes)
		}
		return nil
	}}))
	pull()
	second.adopts(id, cluster.UpOptions{})
	// A file that was cut short must not put the secrets on the disk in the clear.
	second.WriteFile("cluster.yaml", clusterFile)
	second.refused(cluster.UpOptions{}, "nobody approved")
	readers(one.Recipient().String() + ", " + two.Recipient().String())
	for _, d := range []*desk{first, second} {
		if d.Exists(state("secrets.yaml")) || strings.Contains(d.ReadFile(state("secrets.yaml.age")), bundle.Cluster.Secret) {
			t.Error("the secrets are stored in the clear")
		}
	}
}

var clientCertificate = regexp.MustCompile(`(?:crt|client-certificate-data): (\S+)`)

func TestUpRenewsClientCertificates(t *testing.T) {
	d, bundle := newDesk(t, cheapLab(t)), testsecrets.New()
	built := d.build(bundle)
	files := []string{"kubeconfig", "talosconfig", state("kubeconfig"), state("talosconfig")}
	var place struct{ ProjectID, Region string }
	if err := json.Unmarshal([]byte(d.ReadFile(state("state.json"))), &place); err != nil {
		t.Fatal(err)
	}
	to := userconfig.Cluster{
		Name: "demo", ID: built.ID, ProjectID: place.ProjectID, Region: place.Region,
		Secrets: bundle, KubernetesHost: strings.TrimPrefix(built.Endpoint.URL, "https://"),
	}
	const day = 24 * time.Hour
	// From a certificate's age to the days it has left after up.
	for age, want := range map[time.Duration]time.Duration{300: 65, 350: 365, 400: 365} {
		issued := time.Now().Add(-age * day)
		old := [][]byte{must.Value(userconfig.Kubeconfig(to, nil, issued)), must.Value(userconfig.Talosconfig(to, nil, issued))}
		for i, name := range files {
			d.WriteFile(name, string(old[i%2]))
		}
		d.adopts(built.ID, cluster.UpOptions{})
		for _, name := range files {
			found := clientCertificate.FindAllStringSubmatch(d.ReadFile(name), -1)
			if len(found) != 1 {
				t.Fatalf("%s has %d client certificates", name, len(found))
			}
			block, _ := pem.Decode(must.Value(base64.StdEncoding.DecodeString(found[0][1])))
			if left := time.Until(must.Value(x509.ParseCertificate(block.Bytes)).NotAfter).Round(day) / day; left != want {
				t.Errorf("%s: a certificate of %d days has %d left, want %d", name, age, left, want)
			}
		}
	}
}
