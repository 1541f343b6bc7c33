package userconfig

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/openstack-talos/openstack-talos/test/must"
)

func at(c Cluster, address string) Cluster {
	c.KubernetesHost, c.TalosEndpoints = address, []string{address}
	return c
}

// unmarked makes configs as the first release did.
func unmarked(c Cluster) Cluster {
	c.ID = ""
	return c
}

func TestACopyLeavesTheOriginalsContextAlone(t *testing.T) {
	eachClient(t, func(t *testing.T, c client) {
		original := newCluster("demo")
		renamed, elsewhere := at(original, "192.0.2.2"), at(original, "192.0.2.3")
		renamed.Name, renamed.ID, elsewhere.ProjectID = "drill", "ba9876543210", "two"
		for _, first := range []Cluster{original, unmarked(original)} {
			for _, twin := range []Cluster{renamed, elsewhere} {
				path := file(t, "")
				must.Value(c.merge(path, c.config(first), true))
				before := read(path)
				merged := must.Value(c.merge(path, c.config(twin), false))
				if _, count := c.load(path); merged.Context == c.context || count != 2 {
					t.Errorf("the copy became %s, one of %d contexts", merged.Context, count)
				}
				rotated := twin
				rotated.Secrets = newCluster("demo").Secrets
				if err := c.follow(path, c.config(twin), c.config(rotated)); err != nil {
					t.Fatal(err)
				}
				if removed := must.Value(c.remove(path, rotated, c.config(rotated))); fmt.Sprint(removed) != "["+merged.Context+"]" || read(path) != before {
					t.Errorf("removed %v, and left:\n%s", removed, read(path))
				}
			}
		}
	})
}

func TestAContextWithoutAMarkIsKnownByItsAddress(t *testing.T) {
	eachClient(t, func(t *testing.T, c client) {
		demo := newCluster("demo")
		old := c.config(unmarked(demo))
		if removed := must.Value(c.remove(file(t, string(old)), demo, old)); len(removed) != 1 {
			t.Errorf("removed %v", removed)
		}
		for _, now := range []Cluster{demo, at(demo, "192.0.2.2")} {
			path, config := file(t, string(old)), must.Value(c.make(now, old, time.Now()))
			if err := c.follow(path, old, config); err != nil {
				t.Fatal(err)
			}
			merged := must.Value(c.merge(path, config, true))
			if _, count := c.load(path); merged.Context != c.context || count != 1 || !strings.Contains(read(path), now.KubernetesHost) {
				t.Errorf("merged as %s:\n%s", merged.Context, read(path))
			}
			// Now it has the mark, and needs no address.
			if removed := must.Value(c.remove(path, demo, nil)); len(removed) != 1 {
				t.Errorf("removed %v", removed)
			}
		}
	})
}

func TestOurProxyGoesWithItsSetting(t *testing.T) {
	eachClient(t, func(t *testing.T, c client) {
		direct, path := newCluster("demo"), file(t, "")
		proxied := direct
		proxied.SOCKS5 = "socks5://127.0.0.1:1080"
		before, after := c.config(proxied), c.config(direct)
		must.Value(c.merge(path, before, true))
		if err := c.follow(path, before, after); err != nil {
			t.Fatal(err)
		}
		must.Value(c.merge(path, after, true))
		if strings.Contains(read(path), "proxy-url") {
			t.Errorf("the proxy is left:\n%s", read(path))
		}
	})
}

func TestKubectlsLockIsTakenAndRespected(t *testing.T) {
	demo, path := newCluster("demo"), file(t, usersKubeconfig)
	config, options := must.Value(Kubeconfig(demo, nil, time.Now())), clientcmd.NewDefaultPathOptions()
	t.Setenv("KUBECONFIG", path+string(os.PathListSeparator)+filepath.Dir(path)+"/./config")
	must.Value(editKubeconfig("", false, func(kubeconfigs, *document) {
		if err := clientcmd.ModifyConfig(options, *must.Value(options.GetStartingConfig()), false); !os.IsExist(err) {
			t.Errorf("kubectl could write meanwhile: %v", err)
		}
	}))

	synctest.Test(t, func(t *testing.T) {
		lock := must.Value(os.OpenFile(path+".lock", os.O_CREATE|os.O_EXCL, 0))
		defer lock.Close()
		_, mergeErr := MergeKubeconfig("", config, true)
		_, removeErr := RemoveKubeconfig("", demo, nil)
		for _, err := range []error{mergeErr, removeErr} {
			if err == nil || !strings.Contains(err.Error(), "config.lock") || read(path) != usersKubeconfig {
				t.Errorf("with kubectl's lock held: %v", err)
			}
		}
		time.AfterFunc(time.Second, func() { _ = os.Remove(lock.Name()) })
		if !must.Value(MergeKubeconfig("", config, true)).Changed {
			t.Error("nothing was merged once the lock was free")
		}
	})
	if left := must.Value(os.ReadDir(filepath.Dir(path))); len(left) != 1 {
		t.Errorf("these are left: %v", left)
	}
}
