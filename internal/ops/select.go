package ops

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"

	"k8s.io/cli-runtime/pkg/genericclioptions"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/openstack-talos/openstack-talos/internal/base/dial"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/base/shell"
	"github.com/openstack-talos/openstack-talos/internal/base/textfile"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Selector is what a command was told of which cluster is meant. Each method is one rule for choosing.
type Selector struct {
	Options api.Options
	// Secrets learns each secret that is read, so that the caller's own output can hide it too.
	Secrets *redact.Redactor

	// Filename is the cluster file, and FileNamed says that it is not just the default.
	Filename  string
	FileNamed bool
	// Lenient accepts a file whose values and patches have faults or lack their secrets.
	Lenient bool

	// Kubectl holds kubectl's flags, and Context the one of that name.
	Kubectl genericclioptions.RESTClientGetter
	Context string
	// ContextNamed says that one of kubectl's flags names a cluster, and ServerNamed that --server does.
	ContextNamed, ServerNamed bool
}

// Load reads the cluster file.
func (s Selector) Load() (*spec.Cluster, error) {
	load := spec.Load
	if s.Lenient {
		load = spec.LoadLenient
	}
	file, err := load(s.Filename)
	if err != nil {
		return nil, problem.WithCode(api.ErrorInvalidFile, err)
	}
	s.Secrets.Add(file.Secrets()...)
	return file, nil
}

// File returns the cluster of the file. It makes no call.
func (s Selector) File(context.Context) (*Cluster, error) {
	file, err := s.Load()
	if err != nil {
		return nil, err
	}
	return open(file, s.Options, s.Secrets)
}

// NoFile returns a cluster that has no file and no route: so far it is only a cloud login.
func (s Selector) NoFile(context.Context) (*Cluster, error) { return open(nil, s.Options, s.Secrets) }

// FileIfAny is File, or NoFile if the default file does not exist.
func (s Selector) FileIfAny(ctx context.Context) (*Cluster, error) {
	if _, err := os.Lstat(s.Filename); errors.Is(err, fs.ErrNotExist) && !s.FileNamed {
		return s.NoFile(ctx)
	}
	return s.File(ctx)
}

// FileOrContext returns the file's cluster, which need not exist, unless a context is named or there is no file.
// Otherwise it returns the context's cluster without a file, even if the file describes it.
func (s Selector) FileOrContext(ctx context.Context) (*Cluster, error) {
	if s.prefersFile() {
		return s.File(ctx)
	}
	c, err := s.Running(ctx)
	if err != nil || c.Spec == nil {
		return c, err
	}
	return s.elsewhere(c.Route.Kube)
}

// ForDiagnosis is FileOrContext, but a context that is the file's cluster keeps the file.
// With kubeOptional, the lack of a current context gives a cluster with no route to Kubernetes.
func (s Selector) ForDiagnosis(ctx context.Context, kubeOptional bool) (*Cluster, error) {
	if s.prefersFile() {
		return s.File(ctx)
	}
	if kubeOptional && !s.ContextNamed {
		if raw, err := s.Kubectl.ToRawKubeConfigLoader().RawConfig(); err == nil && raw.CurrentContext == "" {
			return s.NoFile(ctx)
		}
	}
	return s.Running(ctx)
}

// Running returns a cluster whose Route.Kube is set. It follows kubectl's flags and the
// current context, and fails if a cluster file at hand makes it doubtful which cluster is meant.
func (s Selector) Running(ctx context.Context) (*Cluster, error) {
	var own *Cluster
	if s.hasFile() {
		var err error
		if own, err = s.File(ctx); err != nil {
			return nil, err
		}
	}
	raw, err := s.Kubectl.ToRawKubeConfigLoader().RawConfig()
	if err != nil {
		return nil, problem.New("cannot read the kubeconfig: %w", err)
	}
	name := cmp.Or(s.Context, raw.CurrentContext)
	if own != nil && !s.ContextNamed && (s.FileNamed || name == "") {
		return s.connect(ctx, own)
	}

	client, entry, err := s.kubeContext(raw, name)
	if err != nil {
		return nil, err
	}
	c, err := s.match(ctx, own, client, entry)
	if err != nil {
		return nil, err
	}
	c.Report.Notice("Acting on the context %s, at %s.", name, client.Config.Host)
	return c, nil
}

// hasFile skips a cluster.yaml of some other tool.
func (s Selector) hasFile() bool {
	if s.FileNamed {
		return true
	}
	text, err := textfile.Read(s.Filename)
	return err == nil && ourFile.Match(text)
}

// A file that extends others may leave its apiVersion to them.
var ourFile = regexp.MustCompile(`openstack-talos/|(?m)(^|[{,])\s*["']?extends["']?\s*:`)

func (s Selector) prefersFile() bool { return s.hasFile() && !s.ContextNamed }

// connect gives the file's cluster the route that the cloud shows.
func (s Selector) connect(ctx context.Context, own *Cluster) (*Cluster, error) {
	target, _, err := own.Connect(ctx)
	if err != nil {
		return nil, err
	}
	client, err := target.Kube(ctx)
	if err != nil {
		return nil, err
	}
	route := target.Route
	route.Kube = client
	own.Target = own.Via(route)
	own.Report.Notice("Acting on the cluster %s of %s, at %s.", own.Name, s.Filename, client.Config.Host)
	return own, nil
}

// kubeContext returns the client for a context, and its entry in the kubeconfig if it has one.
func (s Selector) kubeContext(raw clientcmdapi.Config, name string) (*kube.Client, *clientcmdapi.Cluster, error) {
	if name == "" && !s.ServerNamed {
		return nil, nil, problem.Usage("there is no current context in the kubeconfig, and no %s", s.Filename).
			Next("Name the cluster with --context, --kubeconfig or -f.")
	}
	var entry *clientcmdapi.Cluster
	if named := raw.Contexts[name]; named != nil {
		entry = raw.Clusters[named.Cluster]
	} else if name != "" {
		return nil, nil, problem.Usage("the kubeconfig has no context %q", name).
			Next("%s", problem.Suggest(name, slices.Sorted(maps.Keys(raw.Contexts))))
	}
	client, err := kube.FromGetter(s.Kubectl, name)
	return client, entry, err
}

// match returns the file's cluster if the context leads to it, and else a cluster built elsewhere. own may be nil.
func (s Selector) match(ctx context.Context, own *Cluster, client *kube.Client, entry *clientcmdapi.Cluster) (*Cluster, error) {
	if own == nil {
		return s.elsewhere(client)
	}
	same, err := own.Serves(ctx, client.Config, entry)
	switch {
	case err != nil:
		return nil, err
	case same:
		own.Target = own.Via(cluster.Route{Kube: client})
		return own, nil
	case s.FileNamed:
		return nil, problem.Usage("the context %s is not the cluster %s of %s", client.Context, own.Name, s.Filename).
			Next("Give only one of the two.")
	case !s.ContextNamed:
		return nil, problem.Usage("the current context, %s, is not the cluster %s of %s", client.Context, own.Name, s.Filename).
			Next("Say which you mean: -f %s, or --context %s.", shell.Quote(s.Filename), shell.Quote(client.Context))
	}
	return s.elsewhere(client)
}

// elsewhere returns the cluster of a context. Its other addresses are reached through the context's proxy.
func (s Selector) elsewhere(client *kube.Client) (*Cluster, error) {
	c, err := open(nil, s.Options, s.Secrets)
	if err != nil {
		return nil, err
	}
	c.Target = c.Via(cluster.Route{Kube: client})
	c.Name = client.Context
	c.Dial, err = dial.LikeKubernetes(client.Config)
	return c, err
}
