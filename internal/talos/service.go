package talos

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
)

// Service is the state of one of Talos's own services.
type Service struct {
	Name string
	// State is "" if the node has not loaded the service yet.
	State   string
	Healthy bool
	// LastEvent is the message of the service's latest event.
	LastEvent string
}

// Running reports whether the service's process runs.
func (s Service) Running() bool { return s.State == "Running" }

// Failed reports whether Talos has stopped retrying the service.
func (s Service) Failed() bool { return s.State == "Failed" }

// Services returns the node's services by name.
func (n Node) Services(ctx context.Context) (map[string]Service, error) {
	list, err := n.serviceList(ctx)
	services := map[string]Service{}
	for _, info := range list {
		services[info.GetId()] = serviceOf(info)
	}
	return services, err
}

func (n Node) serviceList(ctx context.Context) ([]*machine.ServiceInfo, error) {
	return query(ctx, n, func(ctx context.Context, c *client.Client) ([]*machine.ServiceInfo, error) {
		reply, err := c.ServiceList(ctx)
		return onlyMessage(reply.GetMessages()).GetServices(), err
	})
}

func serviceOf(info *machine.ServiceInfo) Service {
	service := Service{Name: info.GetId(), State: info.GetState(), Healthy: info.GetHealth().GetHealthy()}
	if events := info.GetEvents().GetEvents(); len(events) > 0 {
		service.LastEvent = events[len(events)-1].GetMsg()
	}
	return service
}

// isUp reports whether a service is healthy, finished or skipped. Unknown health counts as healthy, since a service
// without a health check never reports any other.
func isUp(service *machine.ServiceInfo) bool {
	state, health := service.GetState(), service.GetHealth()
	return state == "Finished" || state == "Skipped" || state == "Running" && (health.GetHealthy() || health.GetUnknown())
}

// Kubelet is the state of the kubelet's service.
type Kubelet struct {
	Healthy   bool
	LastEvent string
	// Since is the time of the last change of health, or of the last start that Talos ordered.
	Since time.Time
	// Crashes counts the exits since it was last started or healthy.
	Crashes int
}

// Kubelet returns the state of the node's kubelet.
func (n Node) Kubelet(ctx context.Context) (Kubelet, error) {
	services, err := n.serviceList(ctx)
	i := slices.IndexFunc(services, func(service *machine.ServiceInfo) bool { return service.GetId() == "kubelet" })
	if i < 0 {
		return Kubelet{}, err
	}
	info, service := services[i], serviceOf(services[i])
	kubelet := Kubelet{
		Healthy:   service.Running() && service.Healthy,
		LastEvent: service.LastEvent,
		Since:     info.GetHealth().GetLastChange().AsTime(),
	}
	for _, event := range info.GetEvents().GetEvents() {
		if strings.Contains(event.GetMsg(), "going to restart forever") {
			kubelet.Crashes++
		} else if event.GetState() != "Running" || event.GetMsg() == "Health check successful" {
			kubelet.Crashes = 0
		}
	}
	return kubelet, err
}

// RestartKubelet makes the kubelet register its Node again. Its pods keep running.
func (n Node) RestartKubelet(ctx context.Context) error {
	return n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		_, err := c.ServiceRestart(ctx, "kubelet")
		return err
	})
}
