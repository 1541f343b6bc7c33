//go:build linux

package state

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/store/bucket"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
)

const here, there = "swift://state/here", "swift://state/there"

// team is one person with a Swift. Like Ceph, that also serves its objects by s3://.
type team struct {
	*testing.T
	person
	cloud simulated.Cloud
}

func newTeam(t *testing.T) team { return team{t, newPerson(), simulated.Start(t, "")} }

func (m team) wanting(url string, members ...person) Options {
	options := m.options(append(members, m.person)...)
	options.URL = url
	options.Bucket = func(ctx context.Context, url string) (bucket.Store, error) {
		swift := func(context.Context) (*gophercloud.ServiceClient, error) { return m.cloud.Restricted.Swift() }
		return bucket.Open(ctx, strings.Replace(url, "s3://", "swift://", 1), bucket.Access{Swift: swift})
	}
	return options
}

// clone is a place with a folder that does not exist yet.
func (m team) clone(url string) Place { return Place{filepath.Join(m.TempDir(), "demo"), url, "demo"} }

func (m team) create(url string, bundle *secrets.Bundle) *Store {
	m.Helper()
	return must.Get(m.clone(url).Create(m.Context(), demo, bundle, m.wanting(url)))(m)
}

func (m team) bucket() bucket.Store {
	return must.Get(m.wanting("").Bucket(m.Context(), "swift://state"))(m)
}

func (m team) objects() map[string]string {
	all, store := map[string]string{}, m.bucket()
	for _, object := range must.Get(store.List(m.Context()))(m) {
		all[object.Name] = string(must.Get(io.ReadAll(must.Get(store.Get(m.Context(), object.Name))(m)))(m))
	}
	return all
}

func (m team) move(from Place, to string) *Store {
	m.Helper()
	s := must.Get(from.Open(m.Context(), m.wanting(to)))(m)
	must.Succeed(m, s.Sync(m.Context()))
	must.Get(s.Move(m.Context(), nil, func(url string, err error) { m.Errorf("%s: %v", url, err) }))(m)
	return s
}

// holds demands that a place has the secrets with that bundle's CAs.
func (m team) holds(at Place, want *secrets.Bundle) {
	m.Helper()
	if got := must.Get(at.Open(m.Context(), m.wanting(at.URL)))(m); !sameCAs(got.Secrets, want) {
		m.Errorf("%s has other secrets", at)
	}
}

func sameCAs(a, b *secrets.Bundle) bool { return slices.Equal(a.Certs.OS.Key, b.Certs.OS.Key) }

func withNewCAs(bundle *secrets.Bundle) *secrets.Bundle {
	rotated := *bundle
	rotated.Certs = newBundle().Certs
	return &rotated
}

func TestAnObjectOpensOnlyWithAKey(t *testing.T) {
	m, bob, bundle := newTeam(t), newPerson(), newBundle()
	s := m.create(here, bundle)
	must.Succeed(t, s.Write(Talosconfig, []byte("talos")))
	if files := slices.Sorted(maps.Keys(contents(s.Dir))); !slices.Equal(files, []string{ignoreFile, pointerFile, Talosconfig}) || seenByGit(t, s) != "" {
		t.Errorf("the folder has %q, and Git sees %q", files, seenByGit(t, s))
	}
	stored := m.objects()
	if text := stored["here/demo/state.json"]; len(stored) != 1 || !strings.Contains(text, s.ClusterID) || strings.Contains(text, bundle.Cluster.Secret) {
		t.Errorf("Swift holds %q", stored)
	}
	var fields map[string]any
	must.Succeed(t, json.Unmarshal([]byte(stored["here/demo/state.json"]), &fields))
	if got := strings.Join(slices.Sorted(maps.Keys(fields)), " "); got != "ageRecipients authURL clusterID name projectID region secrets version" {
		t.Errorf("the stored format has the fields %s", got)
	}
	m.holds(m.clone(here), bundle)

	bobs := m.wanting(here, bob)
	bobs.Getenv = bob.options().Getenv
	_, err := m.clone(here).Open(t.Context(), bobs)
	if sealed, ok := errors.AsType[*Sealed](err); !ok || sealed.Record != s.Record || !errors.Is(err, ErrLocked) {
		t.Errorf("without a key: %v", err)
	}
	must.Succeed(t, must.Get(s.Place().Open(t.Context(), m.wanting(here)))(t).Sync(t.Context()))
	if !maps.Equal(stored, m.objects()) {
		t.Error("a Sync with nothing to do wrote")
	}
	must.Succeed(t, must.Get(s.Place().Open(t.Context(), m.wanting(here, bob)))(t).Sync(t.Context()))
	must.Get(m.clone(here).Open(t.Context(), bobs))(t)

	downloaded := filepath.Join(t.TempDir(), recordFile)
	put(t, downloaded, stored["here/demo/state.json"])
	t.Setenv("SOPS_AGE_KEY", m.String())
	if !sameCAs(must.Get(ReadSecrets(t.Context(), downloaded))(t), bundle) {
		t.Error("the downloaded object has other secrets")
	}

	plain := m.wanting(there)
	plain.Recipients = nil
	_, err = m.clone(there).Create(t.Context(), demo, bundle, plain)
	must.Fail(t, err, "state.ageRecipients")
}

func TestTheLaterOfTwoFirstRunsLoses(t *testing.T) {
	m, first, second := newTeam(t), newBundle(), newBundle()
	// The rival's whole run falls between this one's look and its upload.
	var overtaken atomic.Bool
	m.cloud.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if call.Method == http.MethodPut && strings.HasSuffix(call.Path, recordFile) && !overtaken.Swap(true) {
			m.create(here, first)
		}
		return proceed()
	})
	if _, err := m.clone(here).Create(t.Context(), demo, second, m.wanting(here)); !errors.Is(err, ErrExists) {
		t.Errorf("got %v", err)
	}
	m.holds(m.clone(here), first)
}

func TestAFirstRunKnowsItsOwnUploadWhoseReplyWasLost(t *testing.T) {
	m, bundle := newTeam(t), newBundle()
	var once sync.Once
	m.cloud.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		reply := proceed()
		if call.Method == http.MethodPut && strings.HasSuffix(call.Path, recordFile) {
			once.Do(func() { reply = simulator.Drop() })
		}
		return reply
	})
	m.holds(m.create(here, bundle).Place(), bundle)
}

func TestWhatIsNotAStateIsNotTakenForNone(t *testing.T) {
	m := newTeam(t)
	s, other := m.create(here, newBundle()), m.create(there, newBundle())
	good := m.objects()["here/demo/state.json"]
	for want, text := range map[string]string{
		"unexpected end":          "",
		"invalid character":       "<html>",
		"over 1 MiB":              good + strings.Repeat(" ", maxSecretsSize),
		"has no secrets":          strings.Replace(good, `"secrets"`, `"other"`, 1),
		"not an intact age file":  strings.Replace(good, "-----END", "AAAA-----END", 1),
		"but its secrets to":      strings.Replace(good, s.ClusterID, other.ClusterID, 1),
		"Upgrade the plugin":      strings.Replace(good, `"version": 1`, `"version": 2`, 1),
		"lacks the version, the ": "{}",
	} {
		must.Succeed(t, m.bucket().Put(t.Context(), "here/demo/state.json", strings.NewReader(text), int64(len(text))))
		_, err := s.Place().Open(t.Context(), m.wanting(here))
		must.Fail(t, err, want, here+"/demo")
		if _, errCreate := s.Place().Create(t.Context(), demo, s.Secrets, m.wanting(here)); errors.Is(err, ErrMissing) || !errors.Is(errCreate, ErrExists) {
			t.Errorf("%s: got %v, and then %v", want, err, errCreate)
		}
	}
	noLogin := m.wanting(there)
	noLogin.Bucket = func(context.Context, string) (bucket.Store, error) { return nil, os.ErrNotExist }
	m.cloud.Intercept(func(call *simulator.Call, _ func() simulator.Reply) simulator.Reply {
		return call.Fail(403, "Forbidden")
	})
	for _, options := range []Options{noLogin, m.wanting(there)} {
		if _, err := other.Place().Open(t.Context(), options); !errors.Is(err, ErrUnreachable) || errors.Is(err, ErrMissing) {
			t.Errorf("got %v", err)
		}
	}
}

func TestAMoveKeepsTheFolderAndLeavesNoPlainSecrets(t *testing.T) {
	m := newTeam(t)
	s := newFolder(t, Options{})
	must.Succeed(t, s.Write(Kubeconfig, []byte("kube")))
	put(t, s.Path("snapshots/a.snapshot"), "etcd")
	before := contents(s.Dir)

	moved := m.move(s.Place(), here)
	for name, content := range contents(s.Dir) {
		if strings.Contains(content, s.Secrets.Cluster.Secret) || name == encryptedFile {
			t.Errorf("%s still has the secrets", name)
		}
	}
	moved = m.move(moved.Place(), there)
	for _, url := range []string{"", here} {
		if _, err := s.Place().At(url).Open(t.Context(), m.wanting(url)); !errors.Is(err, ErrMissing) {
			t.Errorf("%q: %v", url, err)
		}
	}

	plain := m.wanting("")
	plain.Recipients = nil
	back := must.Get(moved.Place().Open(t.Context(), plain))(t)
	must.Succeed(t, back.Sync(t.Context()))
	former := must.Get(back.Move(t.Context(), nil, nil))(t)
	after := contents(s.Dir)
	maps.DeleteFunc(after, func(name, _ string) bool { return strings.HasPrefix(name, deletedDir) })
	if !maps.Equal(before, after) {
		t.Errorf("the folder has %q", slices.Sorted(maps.Keys(after)))
	}
	if kept := must.Get(OpenURL(t.Context(), former, plain))(t); !sameCAs(kept.Secrets, s.Secrets) || !kept.Deleted() {
		t.Errorf("%s is not the former state", former)
	}
	for name, text := range m.objects() {
		if !strings.Contains(name, "/deleted/") || strings.Contains(text, s.Secrets.Cluster.Secret) {
			t.Errorf("%s is left, or not encrypted", name)
		}
	}
}

func TestAMoveOverwritesNothing(t *testing.T) {
	m, bundle := newTeam(t), newBundle()
	rotated := withNewCAs(bundle)
	s, stale := m.create(here, rotated), m.create(there, bundle)
	m.move(s.Place(), there)
	m.holds(stale.Place(), rotated)
	var kept []string
	for name := range m.objects() {
		if strings.HasPrefix(name, "there/demo/deleted/") && sameCAs(must.Get(OpenURL(t.Context(), "swift://state/"+name, m.wanting("")))(t).Secrets, bundle) {
			kept = append(kept, name)
		}
	}
	if len(kept) != 1 {
		t.Errorf("the secrets that lay there are in %q", kept)
	}

	m.create(here, newBundle())
	before := m.objects()
	_, err := must.Get(stale.Place().Open(t.Context(), m.wanting(here)))(t).Move(t.Context(), nil, nil)
	if !errors.Is(err, ErrExists) || !maps.Equal(before, m.objects()) {
		t.Errorf("a move onto another cluster gave %v", err)
	}
}

func TestAMoveBetweenTwoNamesOfOneObjectKeepsIt(t *testing.T) {
	m, bundle := newTeam(t), newBundle()
	m.holds(m.move(m.create(here, bundle).Place(), "s3://state/here").Place(), bundle)
}

func TestNewCAsInAnObjectOutlastAFailureAtEachWrite(t *testing.T) {
	bundle := newBundle()
	rotated := withNewCAs(bundle)
	for allowed := range int32(3) {
		m := newTeam(t)
		s := m.create(here, bundle)
		var writes atomic.Int32
		remove := m.cloud.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
			if call.IsWrite() && writes.Add(1) > allowed {
				return call.Fail(400, "The caller was killed.")
			}
			return proceed()
		})
		former, err := s.Adopt(t.Context(), rotated)
		remove()
		if (err == nil) != (allowed == 2) {
			t.Fatalf("with %d writes: %v", allowed, err)
		} else if err != nil {
			m.holds(s.Place(), bundle)
			former = must.Get(s.Adopt(t.Context(), rotated))(t)
		}
		m.holds(m.clone(here), rotated)
		if !sameCAs(must.Get(OpenURL(t.Context(), former, m.wanting("")))(t).Secrets, bundle) {
			t.Errorf("%s lacks the former secrets", former)
		}
		_, err = s.Adopt(t.Context(), newBundle())
		must.Fail(t, err, "not those of cluster")
	}
}

func TestSnapshotsAreSetAsideWithTheSecretsOfAnObject(t *testing.T) {
	m, bundle := newTeam(t), newBundle()
	s := m.create(here, bundle)
	put(t, s.Path("snapshots/a.snapshot"), "etcd")
	if url := must.Get(s.SetAside(t.Context()))(t); !sameCAs(must.Get(OpenURL(t.Context(), url, m.wanting("")))(t).Secrets, bundle) {
		t.Errorf("%s lacks the secrets", url)
	}
	aside := must.Get(filepath.Glob(s.Path("deleted/*/snapshots/a.snapshot")))(t)
	if len(aside) != 1 || LastSeen(s.Dir) != (Pointer{}) {
		t.Fatalf("the folder has %q", slices.Sorted(maps.Keys(contents(s.Dir))))
	}
	m.holds(Place{Dir: filepath.Dir(filepath.Dir(aside[0]))}, bundle)
	must.Get(s.Place().Create(t.Context(), demo, newBundle(), m.wanting(here)))(t)
}

func TestAnObjectTakesNoFolderThatServesSomethingElse(t *testing.T) {
	m := newTeam(t)
	project, taken := m.clone(here), newFolder(t, Options{}).Place().At(here)
	put(t, filepath.Join(project.Dir, "main.go"), "package main")
	for want, at := range map[string]Place{"because it holds main.go": project, "Move the folder away": taken} {
		before := contents(at.Dir)
		_, err := at.Create(t.Context(), demo, newBundle(), m.wanting(here))
		must.Fail(t, err, want)
		if !maps.Equal(before, contents(at.Dir)) || len(m.objects()) > 0 {
			t.Errorf("%s: something was written", want)
		}
	}
	_, err := Place{m.create(here, newBundle()).Dir, here, "other"}.Create(t.Context(), Record{Name: "other"}, newBundle(), m.wanting(here))
	must.Fail(t, err, "is that of the cluster demo")
}

func TestGitSeesNoSnapshotOfAFreshClone(t *testing.T) {
	m := newTeam(t)
	m.create(here, newBundle())
	s := must.Get(m.clone(here).Open(t.Context(), m.wanting(here)))(t)
	must.Succeed(t, os.WriteFile(filepath.Join(must.Get(s.MakeSnapshots())(t), "etcd.snapshot.age"), []byte("etcd"), 0o600))
	if seen := seenByGit(t, s); seen != "" {
		t.Errorf("Git sees %q", seen)
	}
}
