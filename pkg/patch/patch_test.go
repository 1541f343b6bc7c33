package patch

import (
	"bytes"
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/encoder"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/config/validation"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testsecrets"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

type cloudMode struct{}

func (cloudMode) String() string        { return "cloud" }
func (cloudMode) RequiresInstall() bool { return false }
func (cloudMode) InContainer() bool     { return false }

// expectPatched checks what Talos reads from a config that got a role's patch.
func expectPatched(t *testing.T, text []byte, role Role) {
	t.Helper()
	cfg := must.Value(configloader.NewFromBytes(text))
	if _, err := cfg.Validate(cloudMode{}, validation.WithStrict()); err != nil {
		t.Error(err)
	}
	external := func(args map[string][]string) bool { return slices.Equal(args["cloud-provider"], []string{"external"}) }
	got := [...]bool{
		cfg.Cluster().ExternalCloudProvider().Enabled(), external(cfg.Machine().Kubelet().ExtraArgs()), external(cfg.Cluster().ControllerManager().ExtraArgs()),
	}
	if want := [...]bool{true, true, role == ControlPlane}; got != want {
		t.Errorf("role %q: provider, kubelet and controller manager are %v, want %v", role, got, want)
	}
}

func TestMachineryAcceptsThePatches(t *testing.T) {
	bundle := testsecrets.New()
	for _, version := range []string{"v1.11", "1.12.6", "v1.13.9"} {
		input := must.Value(generate.NewInput("demo", "https://192.0.2.1:6443", "1.34.1",
			generate.WithSecretsBundle(bundle), generate.WithVersionContract(must.Value(config.ParseContractFromVersion(version)))))
		for role, kind := range map[Role]machine.Type{ControlPlane: machine.TypeControlPlane, Worker: machine.TypeWorker} {
			plain := must.Value(must.Value(input.Config(kind)).EncodeBytes())
			patched := func(text []byte) []byte {
				return must.Value(must.Value(configpatcher.Apply(configpatcher.WithBytes(plain), []configpatcher.Patch{must.Value(configpatcher.LoadPatch(text))})).Bytes())
			}
			want := patched(must.Value(ExternalCloudProvider(role, version)))
			expectPatched(t, want, role)
			expectPatched(t, patched(must.Value(ExternalCloudProvider(AnyRole, version))), AnyRole)

			if !bytes.Equal(patched(must.Value(ForConfig(plain))), want) {
				t.Errorf("%s %s: ForConfig gives another patch", version, role)
			}
			applied := must.Value(configloader.NewFromBytes(must.Value(Apply(plain)))).Clone()
			if !bytes.Equal(must.Value(applied.EncodeBytes(encoder.WithComments(encoder.CommentsDisabled))), want) {
				t.Errorf("%s %s: Apply and machinery disagree", version, role)
			}
			if !bytes.Equal(must.Value(Apply(want)), want) {
				t.Errorf("%s %s: Apply changes a config that is already patched", version, role)
			}
		}
	}
}

func TestTalosctlAcceptsThePatches(t *testing.T) {
	tier.E2E(t)
	program := tier.Program(t, "talosctl")
	dir := t.TempDir()
	talosctl := func(args ...string) {
		t.Helper()
		command := exec.CommandContext(t.Context(), program, args...)
		command.Dir = dir
		if output, err := command.CombinedOutput(); err != nil {
			t.Fatalf("talosctl %s: %v\n%s", strings.Join(args[:2], " "), err, output)
		}
	}
	talosctl("gen", "secrets", "--talos-version", "v1.6") // its keys are quick to make
	for _, version := range []string{"v1.11", "v1.12"} {
		text := func(role Role) string { return string(must.Value(ExternalCloudProvider(role, version))) }
		for perRole, flags := range map[bool][]string{
			false: {"--config-patch", text(AnyRole)},
			true:  {"--config-patch-control-plane", text(ControlPlane), "--config-patch-worker", text(Worker)},
		} {
			talosctl(append([]string{
				"gen", "config", "demo", "https://192.0.2.1:6443", "--force", "--with-secrets", "secrets.yaml", "--talos-version", version,
			}, flags...)...)
			for _, role := range []Role{ControlPlane, Worker} {
				file := filepath.Join(dir, string(role)+".yaml")
				talosctl("validate", "--mode", "cloud", "--strict", "--config", file)
				if !perRole {
					role = AnyRole
				}
				expectPatched(t, must.Value(os.ReadFile(file)), role)
			}
		}
	}
}

// Our machinery cannot read these. They were applied to the configs that
// machinery v1.14.1 generates, and passed its strict validation for cloud
// mode. A change to them must be checked in that way again.
func TestPatchesOfTalos114(t *testing.T) {
	for _, role := range []Role{AnyRole, ControlPlane, Worker} {
		want := must.Value(os.ReadFile("testdata/v1.14-" + cmp.Or(string(role), "any") + ".yaml"))
		if got := must.Value(ExternalCloudProvider(role, "v1.14.1")); !bytes.Equal(got, want) {
			t.Errorf("role %q: got\n%s", role, got)
		}
	}
}

func TestLiveConfigWithNewDocuments(t *testing.T) {
	const live = `version: v1alpha1
machine:
  type: controlplane
cluster: {}
---
apiVersion: v1alpha1
kind: KubeletConfig
extraArgs:
  max-pods: "200"
---
apiVersion: v1alpha1
kind: KubeControllerManagerConfig
---
kind: OfTheFuture
mode: 0o644
`
	if got, want := must.Value(ForConfig([]byte(live))), must.Value(os.ReadFile("testdata/v1.14-controlplane.yaml")); !bytes.Equal(got, want) {
		t.Errorf("ForConfig gave\n%s", got)
	}
	want := strings.NewReplacer(
		"cluster: {}\n", "cluster:\n  externalCloudProvider:\n    enabled: true\n",
		"\"200\"\n", "\"200\"\n  cloud-provider: external\n",
		"ManagerConfig\n", "ManagerConfig\nextraArgs:\n  cloud-provider: external\n").Replace(live)
	if got := string(must.Value(Apply([]byte(live)))); got != want {
		t.Errorf("Apply gave\n%s", got)
	}
}

func TestWithoutAVersion(t *testing.T) {
	if got := string(must.Value(ExternalCloudProvider(ControlPlane, ""))); got != "cluster:\n  externalCloudProvider:\n    enabled: true\n" {
		t.Errorf("got\n%s", got)
	}
}

func TestBadInput(t *testing.T) {
	for role, version := range map[Role]string{"master": "v1.13", Worker: "v1.10.0", AnyRole: "latest"} {
		if _, err := ExternalCloudProvider(role, version); !problem.IsUsage(err) {
			t.Errorf("%q for %s gave %v", role, version, err)
		}
	}
	for text, want := range map[string]string{
		"": "no machine.type", "machine: {token: *hunter2}": "not valid YAML", "machine: {type: worker, kubelet: &k {}}": "anchors",
	} {
		if _, err := Apply([]byte(text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

func TestApplyKeepsBlocksOfText(t *testing.T) {
	for _, block := range []string{">\n        a\n        b\n          c\n        d\n", "|2\n          a\n        b\n", "|+\n        a\n\n"} {
		live := []byte("machine:\n  type: worker\n  files:\n    - content: " + block)
		content := func(text []byte) string {
			return must.Value(configloader.NewFromBytes(text)).RawV1Alpha1().MachineConfig.MachineFiles[0].FileContent
		}
		if got, want := content(must.Value(Apply(live))), content(live); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
