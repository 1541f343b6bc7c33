package catalog

import (
	"fmt"
	"strings"
	"testing"

	machine "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/compatibility"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/gendata"
)

func TestRangesAgreeWithMachinery(t *testing.T) {
	for minor := OldestTalos; minor <= newestContract; minor++ {
		talos := fmt.Sprintf("v1.%d.0", minor)
		target, err := compatibility.ParseTalosVersion(&machine.VersionInfo{Tag: talos})
		if err != nil {
			t.Fatal(err)
		}
		for k := 25; k < 42; k++ {
			kubernetes := fmt.Sprintf("1.%d.2", k)
			parsed, err := compatibility.ParseKubernetesVersion(kubernetes)
			if err != nil {
				t.Fatal(err)
			}
			if ours, theirs := Supported(talos, kubernetes), parsed.SupportedWith(target); (ours == nil) != (theirs == nil) {
				t.Errorf("%s with %s: we say %v, machinery says %v", talos, kubernetes, ours, theirs)
			}
		}
	}
}

func TestDefaultsAreThoseOfMachinery(t *testing.T) {
	machinery := strings.TrimSpace(gendata.VersionTag)
	if Minor(DefaultTalos) != Minor(machinery) || Newest(machinery, DefaultTalos) != DefaultTalos {
		t.Errorf("the default %s is not %s or a later patch release", DefaultTalos, machinery)
	}
	images := SystemImages(machinery)
	for got, want := range map[string]string{
		DefaultKubernetes(DefaultTalos): constants.DefaultKubernetesVersion,
		images.Etcd:                     constants.EtcdImage + ":" + constants.DefaultEtcdVersion,
		images.CoreDNS:                  constants.CoreDNSImage + ":" + constants.DefaultCoreDNSVersion,
		images.Flannel:                  "ghcr.io/siderolabs/flannel:" + constants.FlannelVersion,
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestEachTalosVersion(t *testing.T) {
	for talos, want := range map[string]string{
		"v1.11.2": "v1.11 1.34.1 v1.11.2 v3.6.4",
		"1.12.7":  "v1.12 1.35.2 v1.12.7 v3.6.9",
		"v1.13.0": "v1.13 1.36.3 v1.13.0 v3.6.9",
		"":        "v1.13 1.36.3 v1.13.10 v3.6.14",
		"1.13.40": "v1.13 1.36.3 v1.13.10 v3.6.14",
		"v1.14.0": "v1.13 1.37.0 v1.14.1 3.7.1",
	} {
		images := SystemImages(talos)
		_, etcd, _ := strings.Cut(images.Etcd, ":")
		if got := fmt.Sprintf("%s %s %s %s", Contract(talos), DefaultKubernetes(talos), images.Release, etcd); got != want {
			t.Errorf("%q: got %s, want %s", talos, got, want)
		}
	}
	if Supported("v1.14.1", "1.37.0") != nil || Supported("v1.14.1", "1.31.0") == nil {
		t.Error("Talos 1.14 runs Kubernetes 1.32 to 1.37")
	}
	if got := TalosFor("1.29.3") + TalosFor("1.37.0") + TalosFor(""); got != "v1.11.6v1.14.9"+DefaultTalos {
		t.Errorf("TalosFor gave %s", got)
	}
}

func TestNormalize(t *testing.T) {
	for _, c := range []struct {
		normalize   func(string) (string, error)
		given, want string
	}{
		{NormalizeTalos, "1.13.9", "v1.13.9"},
		{NormalizeTalos, "1.14.40", "v1.14.40"},
		{NormalizeTalos, "V1.14.0-rc.1", "v1.14.0-rc.1"},
		{NormalizeTalos, "1.13", "Talos 1.13 names no patch release"},
		{NormalizeTalos, "v1.10.3", "Talos v1.10.3 is not supported"},
		{NormalizeTalos, "v2.13.0", "Talos v2.13.0 is not supported"},
		{NormalizeTalos, "latest", `"latest" is not a Talos version`},
		{NormalizeKubernetes, "v1.36.3", "1.36.3"},
		{NormalizeKubernetes, "1.37.40", "1.37.40"},
		{NormalizeKubernetes, "1.30", "Kubernetes 1.30 names no patch release"},
		{NormalizeKubernetes, "1.38.0", "Kubernetes 1.38.0 does not run on Talos 1.11 to 1.14"},
	} {
		got, err := c.normalize(c.given)
		if err != nil {
			got, _, _ = strings.Cut(err.Error(), "\n")
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", c.given, got, c.want)
		}
	}
}
