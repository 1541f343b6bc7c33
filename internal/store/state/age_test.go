package state

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/google/go-cmp/cmp"

	"github.com/openstack-talos/openstack-talos/test/must"
)

type person struct{ *age.X25519Identity }

func newPerson() person { return person{must.Value(age.GenerateX25519Identity())} }

// options are those of this person, in a team of the given members.
func (p person) options(team ...person) Options {
	options := Options{Getenv: environment("SOPS_AGE_KEY", p.String())}
	for _, member := range team {
		options.Recipients = append(options.Recipients, member.Recipient().String())
	}
	return options
}

func environment(key, value string) func(string) string {
	return func(name string) string { return map[string]string{key: value}[name] }
}

func TestATeamKeepsItsStateInGit(t *testing.T) {
	alice, bob := newPerson(), newPerson()
	s := newFolder(t, alice.options(alice))
	must.Succeed(t, s.Write(Talosconfig, []byte("talos")))
	encrypted := func() {
		t.Helper()
		if seen := seenByGit(t, s); seen != "secrets.yaml.age state.json" {
			t.Errorf("Git sees %q", seen)
		}
		for name, content := range contents(s.Dir) {
			if strings.Contains(content, s.Secrets.Cluster.Secret) {
				t.Errorf("%s holds a secret in the clear", name)
			}
		}
	}
	encrypted()
	_, err := Open(s.Dir, bob.options(alice, bob))
	must.Fail(t, err, "none of your age identities", "SOPS_AGE_KEY_FILE")

	before := contents(s.Dir)
	joined := must.Value(Open(s.Dir, alice.options(bob, alice)))
	must.Fail(t, must.Value(Open(s.Dir, alice.options(bob))).Sync(t.Context()), "lock you out")
	if diff := cmp.Diff(before, contents(s.Dir)); diff != "" {
		t.Errorf("Open or a refused Sync wrote: %s", diff)
	}
	must.Succeed(t, joined.Sync(t.Context()))
	before = contents(s.Dir)
	must.Succeed(t, must.Value(Open(s.Dir, bob.options(alice, bob, bob))).Sync(t.Context()))
	if diff := cmp.Diff(before, contents(s.Dir)); diff != "" {
		t.Errorf("the same team in another order changed the folder: %s", diff)
	}

	// A clone made on Windows has other line ends, and no clone has the .gitignore.
	clone := filepath.Join(t.TempDir(), "demo")
	for _, name := range []string{encryptedFile, recordFile} {
		put(t, filepath.Join(clone, name), strings.ReplaceAll(before[name], "\n", "\r\n"))
	}
	s = must.Value(Open(clone, bob.options(bob)))
	must.Succeed(t, s.Write(Kubeconfig, []byte("kube")))
	encrypted()
	must.Succeed(t, s.Sync(t.Context()))
	if _, err := Open(clone, alice.options()); !errors.Is(err, ErrLocked) {
		t.Errorf("a member who left: %v", err)
	}

	must.Succeed(t, must.Value(Open(clone, bob.options())).Sync(t.Context()))
	if plain := must.Value(Open(clone, Options{Getenv: environment("", "")})); plain.Record != s.Record || seenByGit(t, s) != "" {
		t.Errorf("after decrypting, Git sees %q", seenByGit(t, s))
	}
	// As after a kill between writing one form and removing the other.
	put(t, s.Path(encryptedFile), before[encryptedFile])
	must.Succeed(t, must.Value(Open(clone, bob.options(bob))).Sync(t.Context()))
	encrypted()

	aside := must.Value(s.SetAside(t.Context()))
	t.Setenv("SOPS_AGE_KEY", bob.String())
	if kept := must.Value(ReadSecrets(t.Context(), filepath.Join(aside, encryptedFile))); ClusterID("demo", kept) != s.ClusterID || seenByGit(t, s) != "" {
		t.Errorf("after SetAside, Git sees %q", seenByGit(t, s))
	}
}

func TestIdentitiesAreFoundWhereSOPSKeepsThem(t *testing.T) {
	alice, config := newPerson(), t.TempDir()
	s, file := newFolder(t, alice.options(alice)), filepath.Join(config, "sops", "age", "keys.txt")
	put(t, file, "# a comment\r\nAGE-PLUGIN-YUBIKEY-1QQQ\r\n"+newPerson().String()+"\r\n"+alice.String()+"\r\n")
	for name, value := range map[string]string{"OPENSTACK_TALOS_AGE_KEY_FILE": file, "SOPS_AGE_KEY_FILE": file, "XDG_CONFIG_HOME": config} {
		if _, err := Open(s.Dir, Options{Getenv: environment(name, value)}); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAMisplacedKeyIsRefusedAndNotShown(t *testing.T) {
	alice := newPerson()
	for want, options := range map[string]Options{
		"state.ageRecipients[0] is not": {Recipients: []string{alice.String()}},
		"SOPS_AGE_KEY_FILE names":       {Recipients: alice.options(alice).Recipients, Getenv: environment("SOPS_AGE_KEY_FILE", alice.String())},
		"lock you out":                  {Recipients: alice.options(alice).Recipients, Getenv: environment("", "")},
	} {
		dir := filepath.Join(t.TempDir(), "demo")
		_, err := Create(dir, demo, newBundle(), options)
		must.Fail(t, err, want)
		must.Fail(t, options.Check(), want)
		if _, stat := os.Stat(dir); stat == nil || err != nil && strings.Contains(err.Error(), alice.String()) {
			t.Errorf("%s: a folder was made, or the key shown", want)
		}
	}
}
