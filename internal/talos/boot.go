package talos

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/talos/pkg/machinery/client"
	document "github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Boot is the progress of a node's boot. The stage turns to running once every service, including those of extensions,
// has been up. On a control plane that needs etcd, but neither a CNI nor a Ready Node. If it does not happen within 70
// minutes, Talos reboots the node and rolls back its last upgrade.
type Boot struct {
	Stage runtime.MachineStage
	// Waiting holds, while the stage is booting, the services that are not up.
	Waiting []Service
}

// Done reports whether the node has finished booting and is not shutting down.
func (b Boot) Done() bool { return b.Stage == runtime.MachineStageRunning }

// GoingDown reports whether the node is rebooting, upgrading, shutting down or resetting.
func (b Boot) GoingDown() bool {
	return slices.Contains([]runtime.MachineStage{
		runtime.MachineStageRebooting, runtime.MachineStageUpgrading, runtime.MachineStageShuttingDown, runtime.MachineStageResetting,
	}, b.Stage)
}

// String describes the boot, in words that follow "the node is".
func (b Boot) String() string {
	text := b.Stage.String()
	if b.Stage == runtime.MachineStageUnknown {
		text = "starting"
	}
	waiting := xslices.Map(b.Waiting, func(service Service) string {
		return fmt.Sprintf("the service %s (%s)", service.Name, cmp.Or(service.LastEvent, service.State))
	})
	if len(waiting) > 0 {
		text += ", and waits for " + strings.Join(waiting, ", ")
	}
	return text
}

// UnconfiguredExtension returns the name of an extension's service that waits for an
// ExtensionServiceConfig which the node's config does not hold, or "".
func (n Node) UnconfiguredExtension(ctx context.Context, boot Boot) (string, error) {
	for _, service := range boot.Waiting {
		name, extension := strings.CutPrefix(service.Name, "ext-")
		if !extension || service.State != "Waiting" || !strings.Contains(service.LastEvent, "extension service config") {
			continue
		}
		running, err := n.Config(ctx)
		if err != nil {
			return "", err
		}
		if !slices.ContainsFunc(running.ExtensionServiceConfigs(), func(d document.ExtensionServiceConfig) bool { return d.Name() == name }) {
			return name, nil
		}
	}
	return "", nil
}

// Boot returns the node's stage and, while it boots, the services that are not up yet.
func (n Node) Boot(ctx context.Context) (Boot, error) {
	status, err := getResource[*runtime.MachineStatus](ctx, n, runtime.MachineStatusID)
	if err != nil {
		return Boot{}, err
	}
	boot := Boot{Stage: status.TypedSpec().Stage}
	if boot.Stage != runtime.MachineStageBooting {
		return boot, nil
	}
	services, err := n.serviceList(ctx)
	for _, service := range services {
		if !isUp(service) {
			boot.Waiting = append(boot.Waiting, serviceOf(service))
		}
	}
	return boot, err
}

// BootID returns the kernel's boot ID, which changes each time the node starts. It is never empty.
func (n Node) BootID(ctx context.Context) (string, error) {
	return query(ctx, n, func(ctx context.Context, c *client.Client) (string, error) {
		file, err := c.Read(ctx, "/proc/sys/kernel/random/boot_id")
		if err != nil {
			return "", err
		}
		defer file.Close()
		text, err := io.ReadAll(file)
		id := strings.TrimSpace(string(text))
		if err == nil && id == "" {
			// Machinery ends a stream that was cut off as if it were whole.
			err = cmp.Or(ctx.Err(), status.Error(codes.Unavailable, "the node's answer was cut off"))
		}
		return id, err
	})
}
