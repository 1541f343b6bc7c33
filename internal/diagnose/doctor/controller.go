package doctor

import (
	"context"
	"encoding/json"

	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
)

// probeController keeps the controller's state and its log for a bundle. It reads none of its Secrets.
func (e *collector) probeController(ctx context.Context) {
	if e.Controller.Value == nil && e.Controller.Err == nil {
		return
	}
	e.note(e.Controller.Err, areaController)
	if !e.Collect || e.Controller.Err != nil {
		return
	}
	text, _ := json.MarshalIndent(e.Controller.Value, "", "  ") // It was read from JSON.
	e.keep("controller/state.json", string(text))
	pods, err := e.kube.Pods(ctx, controllerconfig.Namespace)
	e.note(err, areaController)
	for _, pod := range pods {
		e.readLog(ctx, "controller", pod.Namespace, pod.Name)
	}
}
