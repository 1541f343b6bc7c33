package roll

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"

	"github.com/openstack-talos/openstack-talos/internal/talos"
)

func TestAnApplyCountsOnlyOnceTheNodeShowsIt(t *testing.T) {
	type look struct {
		after time.Duration
		edit  func(*observation)
		// want is in the state or the error, and empty for a pass.
		want string
	}
	same := func(*observation) {}
	rendered := func(o *observation) { o.Versions = map[string]string{k8s.KubeletID: "2"} }
	restarted := func(o *observation) { o.kubelet.Since = time.Unix(1, 0) }
	failed := func(o *observation) {
		o.failures = append(o.failures, talos.RenderFailure{Time: fmt.Sprint(len(o.failures)), Cause: "unknown field"})
	}
	const known, unknown = "maxPods: 200", "maxPod: 200"
	for name, c := range map[string]struct {
		setting string
		looks   []look
	}{
		"a slow node": {known, []look{
			{0, same, "not rendered new settings for kubelet"}, {20 * time.Second, rendered, "has not restarted"},
			{5 * time.Minute, same, "has not restarted"}, {6 * time.Minute, restarted, ""},
		}},
		"a default that is spelled out": {known, []look{{0, same, "not rendered"}, {time.Minute, same, ""}}},
		"a key that never arrives":      {unknown, []look{{0, same, "setting maxPod"}, {time.Hour, same, "setting maxPod"}}},
		"a key that is left out, being empty": {"maxPod: 0", []look{
			{0, failed, "failed to render"}, {time.Minute, failed, "failed to render"}, {2 * time.Minute, failed, "failed to render"},
			{3 * time.Minute, failed, "error: Talos cannot render its config: unknown field"},
		}},
		"a failure that passes": {known, []look{
			{0, failed, "failed to render"}, {time.Second, rendered, "failed to render"}, {2 * time.Minute, restarted, ""},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			before := observation{config: load(t, ""), kubelet: talos.Kubelet{Healthy: true}}
			before.Versions = map[string]string{k8s.KubeletID: "1"}
			before.Kubelet = &k8s.KubeletSpecSpec{Image: before.config.Machine().Kubelet().Image(), Config: map[string]any{"maxPods": 110}}
			lines := "  kubelet: {extraConfig: {" + c.setting + "}}"
			now := before
			now.config = load(t, lines)
			e := effect{before: &before, programs: between(t, "", lines).programs()}
			for _, look := range c.looks {
				look.edit(&now)
				got, err := e.judge(now, time.Unix(0, 0).Add(look.after))
				if err != nil {
					got = "error: " + err.Error()
				}
				if (got == "") != (look.want == "") || !strings.Contains(got, look.want) {
					t.Fatalf("after %s: got %q, want %q", look.after, got, look.want)
				}
			}
		})
	}
}
