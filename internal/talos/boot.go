package talos

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
)

// Boot is how far a node has come. Its stage turns to running once every service,
// an extension's too, has been up: on a control plane that takes etcd, but it takes
// neither a CNI nor a Ready Node. If that does not happen within 70 minutes, Talos
// reboots the node and takes its last upgrade back.
type Boot struct {
	Stage runtime.MachineStage
	// Waiting holds, while the stage is booting, the last event of each service that is not up.
	Waiting []ServiceEvent
}

// ServiceEvent is a service's latest word.
type ServiceEvent struct{ Service, State, Text string }

// Done reports whether the node has finished its boot, and is not on its way down.
func (b Boot) Done() bool { return b.Stage == runtime.MachineStageRunning }

// GoingDown reports whether the node is on its way to a reboot or worse.
func (b Boot) GoingDown() bool {
	return slices.Contains([]runtime.MachineStage{
		runtime.MachineStageRebooting, runtime.MachineStageUpgrading, runtime.MachineStageShuttingDown, runtime.MachineStageResetting,
	}, b.Stage)
}

// String completes "the node is".
func (b Boot) String() string {
	text := b.Stage.String()
	if b.Stage == runtime.MachineStageUnknown {
		text = "starting"
	}
	var waiting []string
	for _, event := range b.Waiting {
		waiting = append(waiting, fmt.Sprintf("the service %s (%s)", event.Service, cmp.Or(event.Text, event.State)))
	}
	if len(waiting) > 0 {
		text += ", and waits for " + strings.Join(waiting, ", ")
	}
	return text
}

// UnconfiguredExtension returns the name of an extension's service that waits for an
// ExtensionServiceConfig which the node's config does not hold, or "".
func (n Node) UnconfiguredExtension(ctx context.Context, boot Boot) (string, error) {
	for _, event := range boot.Waiting {
		name, extension := strings.CutPrefix(event.Service, "ext-")
		if !extension || event.State != "Waiting" || !strings.Contains(event.Text, "extension service config") {
			continue
		}
		running, err := n.Config(ctx)
		if err != nil {
			return "", err
		}
		configured := false
		for _, document := range running.ExtensionServiceConfigs() {
			configured = configured || document.Name() == name
		}
		if !configured {
			return name, nil
		}
	}
	return "", nil
}

// Boot returns the node's stage, and what holds its boot up.
func (n Node) Boot(ctx context.Context) (Boot, error) {
	var boot Boot
	err := n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		status, err := safe.StateGetByID[*runtime.MachineStatus](ctx, c.COSI, runtime.MachineStatusID)
		if err == nil {
			boot.Stage = status.TypedSpec().Stage
		}
		return err
	})
	if err != nil || boot.Stage != runtime.MachineStageBooting {
		return boot, err
	}
	services, err := n.serviceList(ctx)
	for _, service := range services {
		if !isUp(service) {
			boot.Waiting = append(boot.Waiting, lastEvent(service))
		}
	}
	return boot, err
}

func (n Node) serviceList(ctx context.Context) (services []*machine.ServiceInfo, err error) {
	err = n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		reply, err := c.ServiceList(ctx)
		for _, message := range reply.GetMessages() {
			services = append(services, message.GetServices()...)
		}
		return err
	})
	return services, err
}

// isUp takes an unknown health for good, as a service without a health check never has another.
func isUp(service *machine.ServiceInfo) bool {
	if service.GetState() == "Running" {
		return service.GetHealth().GetHealthy() || service.GetHealth().GetUnknown()
	}
	return service.GetState() == "Finished" || service.GetState() == "Skipped"
}

func lastEvent(service *machine.ServiceInfo) ServiceEvent {
	last := ServiceEvent{Service: service.GetId(), State: service.GetState()}
	if events := service.GetEvents().GetEvents(); len(events) > 0 {
		last.Text = events[len(events)-1].GetMsg()
	}
	return last
}

// Kubelet is the state of the kubelet's service.
type Kubelet struct {
	Healthy   bool
	LastEvent string
	// Since moves with each change of health, and with each start that Talos orders.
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
	service := services[i]
	kubelet := Kubelet{
		Healthy:   service.GetState() == "Running" && service.GetHealth().GetHealthy(),
		LastEvent: lastEvent(service).Text,
		Since:     service.GetHealth().GetLastChange().AsTime(),
	}
	for _, event := range service.GetEvents().GetEvents() {
		if strings.Contains(event.GetMsg(), "going to restart forever") {
			kubelet.Crashes++
		} else if event.GetState() != "Running" || event.GetMsg() == "Health check successful" {
			kubelet.Crashes = 0
		}
	}
	return kubelet, err
}

// Extensions maps the names of the node's system extensions to their versions.
type Extensions map[string]string

// Schematic returns the ID of the Image Factory schematic that they came with, or "".
func (e Extensions) Schematic() string { return e["schematic"] }

// Extensions returns the system extensions that the node has booted with.
func (n Node) Extensions(ctx context.Context) (Extensions, error) {
	extensions := Extensions{}
	err := n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		statuses, err := safe.StateListAll[*runtime.ExtensionStatus](ctx, c.COSI)
		if err != nil {
			return err
		}
		for status := range statuses.All() {
			about := status.TypedSpec().Metadata
			extensions[about.Name] = about.Version
		}
		return nil
	})
	return extensions, err
}
