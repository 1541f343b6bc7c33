package cli

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/openstack-talos/openstack-talos/internal/base/dial"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/textfile"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
)

// targetFlags choose the cluster of a command that serves any Talos cluster.
type targetFlags struct {
	cmd     *cobra.Command
	kubectl *genericclioptions.ConfigFlags
}

func (a *app) addTargetFlags(cmd *cobra.Command) *targetFlags {
	kubectl := genericclioptions.NewConfigFlags(true)
	// Our objects have namespaces of their own, and a token would be a secret among the arguments.
	kubectl.Namespace, kubectl.BearerToken = nil, nil
	kubectl.AddFlags(cmd.Flags())
	cmd.Flags().Lookup("cache-dir").DefValue = "~/.kube/cache"
	a.addClusterFlags(cmd)
	return &targetFlags{cmd: cmd, kubectl: kubectl}
}

func (f *targetFlags) namesFile() bool { return f.cmd.Flags().Changed("filename") }

func (f *targetFlags) namesContext() bool {
	flags := f.cmd.Flags()
	return flags.Changed("context") || flags.Changed("kubeconfig") || flags.Changed("server") || flags.Changed("cluster")
}

// hasFile passes over a cluster.yaml of some other tool.
func (f *targetFlags) hasFile(a *app) bool {
	if f.namesFile() {
		return true
	}
	text, err := textfile.Read(a.filename)
	return err == nil && bytes.Contains(text, []byte("openstack-talos/"))
}

// meansFile is the rule of the commands that prefer the file to the current context.
func (f *targetFlags) meansFile(a *app) bool { return f.hasFile(a) && !f.namesContext() }

// target is a running cluster, ours or built elsewhere.
type target struct {
	Kube *kube.Client
	Dial dial.Func

	a *app
	// file is nil unless the cluster is that of a cluster.yaml.
	file    *ops.Cluster
	session *openstack.Session
}

// target follows kubectl's flags and current context, and stops if a
// cluster.yaml at hand makes it doubtful which cluster is meant.
func (a *app) target(ctx context.Context, flags *targetFlags) (t *target, err error) {
	t = &target{a: a}
	if flags.hasFile(a) {
		if t.file, err = a.flows(ctx); err != nil {
			return nil, err
		}
	}
	raw, err := flags.kubectl.ToRawKubeConfigLoader().RawConfig()
	if err != nil {
		return nil, problem.New("cannot read the kubeconfig: %w", err)
	}
	name := cmp.Or(*flags.kubectl.Context, raw.CurrentContext)
	if t.file != nil && !flags.namesContext() && (flags.namesFile() || name == "") {
		if t.Kube, err = t.file.Kube(ctx); err != nil {
			return nil, err
		}
		t.Dial = t.file.Dial
		a.progress().Notice("Acting on the cluster %s of %s, at %s.", t.file.Spec.Name, a.filename, t.Kube.Config.Host)
		return t, nil
	}

	if name == "" && !flags.cmd.Flags().Changed("server") {
		return nil, problem.Usage("there is no current context in the kubeconfig, and no %s", a.filename).Next("Name the cluster with --context, --kubeconfig or -f.")
	}
	if name != "" && raw.Contexts[name] == nil {
		return nil, problem.Usage("the kubeconfig has no context %q", name).Next("%s", problem.Suggest(name, slices.Sorted(maps.Keys(raw.Contexts))))
	}
	if t.Kube, err = kube.FromGetter(flags.kubectl, name); err != nil {
		return nil, err
	}
	var entry *clientcmdapi.Cluster
	if named := raw.Contexts[name]; named != nil {
		entry = raw.Clusters[named.Cluster]
	}
	if err := t.matchFile(flags, entry); err != nil {
		return nil, err
	}
	if t.file != nil {
		t.Dial = t.file.Dial
	} else if t.Dial, err = dial.LikeKubernetes(t.Kube.Config); err != nil {
		return nil, err
	}
	a.progress().Notice("Acting on the context %s, at %s.", name, t.Kube.Config.Host)
	return t, nil
}

// matchFile drops the file if it is of another cluster than the context.
func (t *target) matchFile(flags *targetFlags, entry *clientcmdapi.Cluster) error {
	if t.file == nil {
		return nil
	}
	if same, err := t.file.Serves(t.Kube.Config, entry); err != nil || same {
		return err
	}
	name, file := t.file.Spec.Name, t.a.filename
	switch t.file = nil; {
	case flags.namesFile():
		return problem.Usage("the context %s is not the cluster %s of %s", t.Kube.Context, name, file).Next("Give only one of the two.")
	case !flags.namesContext():
		return problem.Usage("the current context, %s, is not the cluster %s of %s", t.Kube.Context, name, file).
			Next("Say which you mean: -f %s, or --context %s.", shellQuote(file), shellQuote(t.Kube.Context))
	}
	return nil
}

// Cloud logs in, once.
func (t *target) Cloud(ctx context.Context) (_ *openstack.Session, err error) {
	if t.file != nil {
		return t.file.Cloud(ctx)
	}
	if t.session == nil {
		t.session, err = t.a.connect(ctx, "", "")
	}
	return t.session, err
}

// CCMOptions come from the file, or else from the nodes and the cloud.
func (t *target) CCMOptions(ctx context.Context) (ccm.Options, error) {
	if t.file != nil {
		return t.file.CCMOptions(ctx)
	}
	session, err := t.Cloud(ctx)
	if err != nil {
		return ccm.Options{}, err
	}
	return ccm.Discover(ctx, t.Kube, session)
}

// ExpectedNodes is nil for a cluster that was built elsewhere.
func (t *target) ExpectedNodes(ctx context.Context) (map[string]string, error) {
	if t.file == nil {
		return nil, nil
	}
	return t.file.ExpectedNodes(ctx)
}
