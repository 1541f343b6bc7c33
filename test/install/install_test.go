//go:build linux

// Package install tests each way of installing the plugins, as a user who has no checkout.
package install

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/test/tier"
)

func TestEachInstallRunsACluster(t *testing.T) {
	tier.E2E(t)
	tier.Program(t, "goreleaser")
	dist := filepath.Join(t.TempDir(), "dist")
	server := httptest.NewServer(http.FileServer(http.Dir(dist)))
	defer server.Close()
	release := []string{"DIST=" + dist, "DIST_URL=" + server.URL}
	inCheckout(t).with(release...).run("VERSION=v0.1.0 hack/dist.sh")
	runCluster := startLab(t)

	t.Run("krew's validator", func(t *testing.T) {
		user := newHome(t).with(release...).with("CHECKOUT=" + inCheckout(t).dir)
		for _, plugin := range []string{"openstack-talos", "talosctl-openstack"} {
			user.run(`validate-krew-manifest -manifest "$DIST/krew-index/plugins/`+plugin+`.yaml"`, "all 1 spec.platforms installed fine")
			// Only a release has the other platforms' archives.
			user.run(`validate-krew-manifest -skip-install -manifest "$CHECKOUT/krew/`+plugin+`.yaml"`, "no overlapping")
		}
	})

	t.Run("krew from the archives", func(t *testing.T) {
		user := newHome(t).with(release...)
		user.run(`for plugin in openstack-talos talosctl-openstack; do
			kubectl krew install --manifest "$DIST/krew-index/plugins/$plugin.yaml" --archive "$DIST/$plugin"_*.tar.gz
		done`, "shim install")
		user.run("kubectl openstack-talos version", "kubectl openstack-talos v0.1.0 ")
		user.run("kubectl talosctl-openstack patch --help", "  kubectl talosctl-openstack patch")
		user.run("kubectl talosctl-openstack patch", "externalCloudProvider")

		// The caveats' way to completion without the shim.
		user.run(`cd ~/.krew/bin && ln -s kubectl-openstack_talos kubectl_complete-openstack_talos`)
		user.run("kubectl __complete openstack-talos verify-l", "verify-lb\t")
		runCluster(user, "archives")
	})

	t.Run("krew from the index", func(t *testing.T) {
		// A copy, as it is about to get a newer version.
		index := filepath.Join(t.TempDir(), "index")
		user := newHome(t).with(release...).with("INDEX=" + index)
		user.run(`git clone --quiet "$DIST/krew-index" "$INDEX"`)
		user.run(`kubectl krew index add local "$INDEX" && kubectl krew install local/openstack-talos local/talosctl-openstack`)
		useShim(user, "kubectl talosctl-openstack")

		user.run(`sed -i 's/version: v0.1.0/version: v0.2.0/' "$INDEX"/plugins/*.yaml
			git -C "$INDEX" -c user.name=test -c user.email= commit --quiet --all --message "Release v0.2.0"
			kubectl krew upgrade`)
		if kept := user.run("ls ~/.krew/store/talosctl-openstack"); kept != "v0.2.0" {
			t.Errorf("after the upgrade krew keeps %q", kept)
		}
		user.run("talosctl openstack patch", "externalCloudProvider")
		runCluster(user, "index")

		user.run("talosctl openstack shim uninstall")
		if left := user.run("ls ~/.krew/bin"); left != "kubectl-openstack_talos\nkubectl-talosctl_openstack" {
			t.Errorf("krew's folder is left with:\n%s", left)
		}
	})

	t.Run("go install", func(t *testing.T) {
		user := newHome(t)
		version := goInstall(user)
		user.run("kubectl openstack-talos version", version)
		user.run("talosctl-openstack version", version)
		useShim(user, "talosctl-openstack")
		runCluster(user, "go")
	})
}

// useShim installs the shim through the plugin's given name, and puts it to work.
func useShim(user shell, plugin string) {
	t := user.t
	before := map[string]result{}
	for _, line := range []string{"talosctl version --client", "talosctl --help", "talosctl nonsense", "talosctl __complete ''", "talosctl __complete gen c"} {
		before[line] = user.try(line)
	}
	user.run("PATH=$PATH:~/late "+plugin+" shim install --dir ~/late", "PATH hides the shim")
	user.run(plugin+" shim install", "Try: talosctl openstack")
	for line, want := range before {
		if got := user.try(line); got != want {
			t.Errorf("%s gives\n%+v\nand without the shim gave\n%+v", line, got, want)
		}
	}

	user.run("talosctl openstack patch --help", "  talosctl openstack patch")
	user.run("talosctl-openstack patch --help", "  talosctl-openstack patch")
	user.run(`talosctl gen config demo https://127.0.0.1:6443 --config-patch @<(talosctl openstack patch) --with-docs=false --with-examples=false
		cat worker.yaml`, "externalCloudProvider:\n        enabled: true")
	user.run(`printf 'all:\n\ttalosctl openstack patch\n' | make -f -`, "externalCloudProvider")
	user.run("talosctl __complete openstack pat", "patch\t")
	user.run("kubectl __complete openstack-talos verify-l", "verify-lb\t")
	user.run("kubectl __complete openstack-talos up --output j", "json\n")
	if got := user.try("talosctl openstack nonsense"); got.code != 2 || !strings.Contains(got.stderr, `"talosctl openstack" has no command`) {
		t.Errorf("a mistyped command gives %+v", got)
	}
}
