package talos

import (
	"context"
	"errors"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
)

// pullRetryTimeout is how long a pull may go on after its first failure.
const pullRetryTimeout = 3 * time.Minute

var registryRefusal = regexp.MustCompile(`401 Unauthorized|403 Forbidden|pull access denied`)

// PullImage pulls an image into the system's namespace, as for the kubelet, or else into that of pods. Talos retries a
// failed pull for twenty minutes and reports the cause only in its log, so the log is watched meanwhile.
func (n Node) PullImage(ctx context.Context, image string, system bool) error {
	namespace := common.ContainerdNamespace_NS_CRI
	if system {
		namespace = common.ContainerdNamespace_NS_SYSTEM
	}
	earlier, err := n.pullFailures(ctx, image)
	if err != nil {
		return err
	}
	pulling, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() { stop(n.awaitPullFailure(pulling, image, len(earlier))) }()
	err = n.CallWithin(pulling, slowCallTimeout, func(ctx context.Context, c *client.Client) error {
		return c.ImagePull(ctx, namespace, image) //nolint:staticcheck // Talos 1.11 and 1.12 have no other.
	})
	if err != nil && pulling.Err() != nil {
		return context.Cause(pulling)
	}
	return err
}

// awaitPullFailure returns the pull's error once the registry has denied access or retries have failed for
// pullRetryTimeout. earlier is the number of failures that the log held before the pull.
func (n Node) awaitPullFailure(ctx context.Context, image string, earlier int) error {
	start := time.Now()
	lastHealthy := start
	for wait.Sleep(ctx, max(wait.Pause(time.Since(start)), time.Second)) == nil {
		failures, err := n.pullFailures(ctx, image)
		if err != nil {
			continue
		}
		// The log's oldest lines drop out.
		earlier = min(earlier, len(failures))
		if len(failures) == earlier {
			lastHealthy = time.Now()
		} else if last := failures[len(failures)-1]; registryRefusal.MatchString(last) || time.Since(lastHealthy) > pullRetryTimeout {
			return errors.New(last)
		}
	}
	return ctx.Err()
}

func (n Node) pullFailures(ctx context.Context, image string) (failures []string, _ error) {
	lines, err := n.tailLog(ctx, "machined")
	for _, line := range lines {
		if _, cause, ok := strings.Cut(line, "retrying error: "); ok && strings.Contains(cause, image) {
			failures = append(failures, cause)
		}
	}
	return failures, err
}

// tailLog returns the last lines of one of Talos's own logs.
func (n Node) tailLog(ctx context.Context, name string) ([]string, error) {
	const lines = 1000
	var text []byte
	err := n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		stream, err := c.Logs(ctx, constants.SystemContainerdNamespace, common.ContainerDriver_CONTAINERD, name, false, lines)
		for err == nil {
			var data *common.Data
			data, err = stream.Recv()
			text = append(text, data.GetBytes()...)
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
	return strings.Split(string(text), "\n"), err
}
