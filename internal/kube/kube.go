// Package kube owns the connection to a Kubernetes cluster.
package kube

import (
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

const (
	// client-go's default of 5 requests a second would set the pace of every install.
	queriesPerSecond = 50
	burst            = 200
	// A load balancer with no live member accepts a connection and then says nothing.
	requestTimeout = 30 * time.Second
)

// Client is a way to one cluster. Making one sends no request.
type Client struct {
	// Context is the kubeconfig context, for messages.
	Context string
	// Getter serves Helm and kubectl's libraries. It caches discovery in memory only.
	Getter genericclioptions.RESTClientGetter
	// Config ends every request after 30 seconds, unless the user chose another limit.
	// Copy it and clear Timeout for a long watch.
	Config *rest.Config
	kubernetes.Interface
}

// FromKubeconfig uses the current context of a kubeconfig, and touches no file.
func FromKubeconfig(kubeconfig []byte) (*Client, error) { return FromKubeconfigAs(kubeconfig, "") }

// FromKubeconfigAs expects serverName in the certificate, in place of the server's address.
func FromKubeconfigAs(kubeconfig []byte, serverName string) (*Client, error) {
	raw, err := clientcmd.Load(kubeconfig)
	if err != nil {
		// The parser's message can quote the file, keys and all.
		return nil, errors.New("the kubeconfig cannot be parsed")
	}
	for _, cluster := range raw.Clusters {
		if serverName != "" {
			cluster.TLSServerName = serverName
		}
	}
	loader := clientcmd.NewDefaultClientConfig(*raw, &clientcmd.ConfigOverrides{})
	config, err := loader.ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig cannot be used: %w", err)
	}
	return connect(config, loader, raw.CurrentContext)
}

// FromGetter follows kubectl's flags. An empty contextName stands for the current context.
func FromGetter(flags genericclioptions.RESTClientGetter, contextName string) (*Client, error) {
	loader := flags.ToRawKubeConfigLoader()
	config, err := flags.ToRESTConfig()
	if err != nil {
		return nil, problem.New("the kubeconfig cannot be used: %w", err).Next("Name a cluster with --kubeconfig or --context.")
	}
	if raw, err := loader.RawConfig(); err == nil && contextName == "" {
		contextName = raw.CurrentContext
	}
	return connect(config, loader, contextName)
}

func connect(config *rest.Config, loader clientcmd.ClientConfig, contextName string) (*Client, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.Burst = queriesPerSecond, burst
	if config.Timeout == 0 {
		config.Timeout = requestTimeout
	}
	// The default handler logs to stderr, in the middle of the progress view.
	config.WarningHandlerWithContext = rest.NoWarnings{}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("context %q cannot be used: %w", contextName, err)
	}
	cache := memory.NewMemCacheClient(client.Discovery())
	return &Client{
		Context:   contextName,
		Getter:    &getter{config: config, loader: loader, discovery: cache, mapper: restmapper.NewDeferredDiscoveryRESTMapper(cache)},
		Config:    config,
		Interface: client,
	}, nil
}

type getter struct {
	config    *rest.Config
	loader    clientcmd.ClientConfig
	discovery discovery.CachedDiscoveryInterface
	mapper    meta.RESTMapper
}

func (g *getter) ToRESTConfig() (*rest.Config, error)           { return rest.CopyConfig(g.config), nil }
func (g *getter) ToRESTMapper() (meta.RESTMapper, error)        { return g.mapper, nil }
func (g *getter) ToRawKubeConfigLoader() clientcmd.ClientConfig { return g.loader }

func (g *getter) ToDiscoveryClient() (discovery.CachedDiscoveryInterface, error) {
	return g.discovery, nil
}
