// Package talos owns calls to the Talos API. Every call is pinned to a node,
// since a load balancer would otherwise hand it to any of them.
package talos

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/client"
	clientconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"

	"github.com/openstack-talos/openstack-talos/internal/base/dial"
)

// Port is where every node serves the Talos API.
const Port = 50000

const callTimeout = 20 * time.Second

// Options say how to reach a cluster's Talos API.
type Options struct {
	// Talosconfig is the text of a talosconfig file.
	Talosconfig []byte
	// Context and Endpoints override those of the talosconfig.
	Context   string
	Endpoints []string
	// ServerName is what the certificate must name, if not the endpoint.
	ServerName string
	// Dial is nil for a direct connection.
	Dial dial.Func
}

// Client is a connection to a cluster's Talos API.
type Client struct {
	options []client.OptionFunc

	mu  sync.Mutex
	raw *client.Client
}

// Connect prepares a connection. Nothing is dialled before the first call.
func Connect(ctx context.Context, opts Options) (*Client, error) {
	config, err := clientconfig.FromBytes(opts.Talosconfig)
	if err != nil {
		// The parser's message may quote a key.
		return nil, errors.New("the talosconfig is not valid YAML of the form that talosctl writes")
	}
	if opts.Context != "" && config.Contexts[opts.Context] == nil {
		return nil, fmt.Errorf("the talosconfig has no context %q", opts.Context)
	}
	// Nodes that are still booting refuse connections for minutes, and gRPC's
	// own backoff would grow to two minutes.
	retry := backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 3 * time.Second}
	grpcOptions := []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{Backoff: retry, MinConnectTimeout: 10 * time.Second})}
	if opts.ServerName != "" {
		grpcOptions = append(grpcOptions, grpc.WithAuthority(opts.ServerName))
	}
	if opts.Dial != nil {
		grpcOptions = append(grpcOptions, grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return opts.Dial(ctx, "tcp", address)
		}))
	}
	c := &Client{options: []client.OptionFunc{client.WithConfig(config), client.WithEndpoints(opts.Endpoints...), client.WithGRPCDialOptions(grpcOptions...)}}
	if opts.Context != "" {
		c.options = append(c.options, client.WithContextName(opts.Context))
	}
	if c.raw, err = client.New(ctx, c.options...); err != nil {
		return nil, fmt.Errorf("cannot use the talosconfig: %w", err)
	}
	return c, nil
}

// Raw returns machinery's client, for calls that Node does not wrap.
func (c *Client) Raw() *client.Client {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.raw
}

// Close ends the connection.
func (c *Client) Close() error { return c.Raw().Close() }

// reconnect replaces a connection on which a call timed out, since a load balancer may have dropped it silently.
func (c *Client) reconnect(ctx context.Context, dead *client.Client) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.raw != dead {
		return
	}
	if fresh, err := client.New(ctx, c.options...); err == nil {
		c.raw = fresh
		_ = dead.Close() // It is of no more use either way.
	}
}

// Transient reports whether a call failed in a way that a retry may fix.
func Transient(err error) bool {
	switch client.StatusCode(err) {
	case codes.Unavailable, codes.DeadlineExceeded, codes.Canceled, codes.Aborted:
		return true
	default:
		return errors.Is(err, context.DeadlineExceeded)
	}
}

// Busy reports whether a node refused a config because it is rebooting or applying another.
func Busy(err error) bool { return client.StatusCode(err) == codes.FailedPrecondition }

// Reason returns an error's text without gRPC's wrapping.
func Reason(err error) string {
	if found := client.Status(err); found != nil && found.Message() != "" {
		return found.Message()
	}
	return err.Error()
}
