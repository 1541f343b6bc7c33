package roll

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/openstack-talos/openstack-talos/internal/kube"
)

func TestANewNodeWaitsForFlannel(t *testing.T) {
	const pod = `{"metadata": {"name": "kube-flannel-x"}, "status": {"conditions": [{"type": "Ready", "status": %q}]}}`
	for pods, want := range map[string]string{
		"":                        "",
		fmt.Sprintf(pod, "True"):  "",
		fmt.Sprintf(pod, "False"): "the pod kube-flannel-x is not Ready",
	} {
		api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "PodList", "items": [%s]}`, pods)
		}))
		p := poll{kubernetes: &kube.Client{Interface: kubernetes.NewForConfigOrDie(&rest.Config{Host: api.URL})}}
		if got := initialised(t.Context(), p, corev1.Node{}); got != want {
			t.Errorf("with the pods [%s]: got %q, want %q", pods, got, want)
		}
		api.Close()
	}
}
