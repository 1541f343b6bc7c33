package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/export"
	"github.com/openstack-talos/openstack-talos/internal/ops"
)

func newExportCommand(a *app) *cobra.Command {
	return newGroup(&cobra.Command{
		Use:   "export",
		Short: "Write manifests for Flux or Argo CD, Cluster API, or Kamaji",
		Long: "Write a folder that kustomize builds. It holds no secret, is the same when repeated, and lists in\n" +
			export.GuideFile + " each setting that it does not carry over. Files that no export wrote are never touched.",
	}, newExportGitOpsCommand(a), newExportCAPICommand(a), newExportKamajiCommand(a))
}

func addExportFlags(cmd *cobra.Command, dir *string, secrecy *export.Secrecy) {
	flags := cmd.Flags()
	flags.StringVar(dir, "output-dir", "", "the folder to write (required)")
	_ = cmd.MarkFlagDirname("output-dir")
	flags.StringArrayVar(&secrecy.Secret, "secret", nil, "a field to keep out of the files, such as addons[0].values.auth.user; may be repeated")
	flags.StringArrayVar(&secrecy.NotSecret, "not-secret", nil, "a field to write although it looks secret; may be repeated")
}

func addNewClusterFlags(cmd *cobra.Command, dir *string, opts *export.ClusterOptions) {
	addExportFlags(cmd, dir, &opts.Secrecy)
	cmd.Flags().StringVarP(&opts.Namespace, "namespace", "n", "default", "the namespace in the management cluster")
	cmd.Flags().StringSliceVar(&opts.Autoscale, "autoscale", nil, "the autoscaler's bounds for a pool, as POOL=MIN:MAX (default: its count and autoscale.max); may be repeated")
}

func newExportGitOpsCommand(a *app) *cobra.Command {
	var dir string
	var printSecrets bool
	var opts export.GitOpsOptions
	cmd := a.newCommand(commandSpec{
		Use:   "gitops",
		Short: "Hand the cluster's Helm releases over to Flux or Argo CD",
		Long: "Write the releases of the CCM, the CSI driver, the CNI and the add-ons, as up installs them, so that\n" +
			"Flux or Argo CD takes them over. It reads the cloud and the cluster, and changes neither.",
		Example: a.examples(
			"# For Flux", "export gitops --repo https://git.example.com/fleet --path demo --output-dir fleet/demo",
			"# For Argo CD", "export gitops --engine argocd --repo https://git.example.com/fleet --output-dir fleet",
			"# Give Flux the values that were kept out of the files", "export gitops --print-secrets | kubectl apply -f -"),
		Flags: clusterFlags | outputFlag,
		Check: func() error {
			if err := opts.Check(); err != nil {
				return err
			}
			if !printSecrets {
				return checkOutputDir(dir)
			}
			if opts.Engine != "flux" {
				return problem.Usage("--print-secrets is for Flux, as Argo CD reads no values from a Secret")
			}
			return nil
		},
		OnCluster: func(ctx context.Context, c *ops.Cluster) error {
			tree, err := c.ExportGitOps(ctx, opts)
			if err != nil {
				return err
			}
			if printSecrets {
				return a.write(tree.Secrets)
			}
			if actual, inGit := pathInGit(dir); inGit && actual != opts.Path {
				fmt.Fprintf(a.errOut, "warning: %s is %s in its Git checkout, but the engine will look in %s; --path changes that\n", dir, actual, opts.Path)
			}
			return writeExport(a, tree, dir)
		},
	})
	flags := cmd.Flags()
	flags.StringVar(&opts.Engine, "engine", "flux", "flux or argocd")
	flags.StringVar(&opts.Repo, "repo", "", "the Git repository's URL (default, for Flux only: the source that flux bootstrap made)")
	flags.StringVar(&opts.Branch, "branch", "main", "the branch of --repo")
	flags.StringVar(&opts.Path, "path", ".", "where the output folder lies in the repository")
	flags.StringVar(&opts.GitSecret, "git-secret", "", "the Secret with Flux's login to --repo (default, for SSH: openstack-talos-git)")
	flags.StringVarP(&opts.Namespace, "namespace", "n", "", "the engine's namespace (default: flux-system or argocd)")
	flags.BoolVar(&printSecrets, "print-secrets", false, "print the Secrets that Flux's releases refer to, and write no folder")
	addExportFlags(cmd, &dir, &opts.Secrecy)
	return cmd
}

// pathInGit returns where a folder lies in the checkout around it.
func pathInGit(dir string) (string, bool) {
	full, err := filepath.Abs(dir)
	for root := full; err == nil && root != filepath.Dir(root); root = filepath.Dir(root) {
		if _, missing := os.Stat(filepath.Join(root, ".git")); missing == nil {
			within, err := filepath.Rel(root, full)
			return filepath.ToSlash(within), err == nil
		}
	}
	return "", false
}

func newExportCAPICommand(a *app) *cobra.Command {
	var dir string
	var opts export.CAPIOptions
	cmd := a.newCommand(commandSpec{
		Use:   "capi",
		Short: "Describe a new Talos cluster like this one for Cluster API",
		Long: "Write the cluster file for Cluster API's OpenStack, Talos and Helm add-on providers. It asks no cloud.\n" +
			"The result describes a new cluster, and adopts no running server.",
		Example: a.examples(
			"# Describe the cluster", "export capi --output-dir capi",
			"# Join the management cluster's router, and let a pool grow", "export capi --output-dir capi --router management --autoscale general=3:10"),
		Flags: filenameFlag | outputFlag,
		Check: func() error { return checkOutputDir(dir) },
		OnCluster: func(ctx context.Context, c *ops.Cluster) error {
			tree, err := c.ExportCAPI(ctx, opts)
			if err != nil {
				return err
			}
			return writeExport(a, tree, dir)
		},
	})
	cmd.Flags().StringVar(&opts.Router, "router", "", "an existing router for the new subnet, through which the management cluster reaches the nodes")
	addNewClusterFlags(cmd, &dir, &opts.ClusterOptions)
	return cmd
}

func newExportKamajiCommand(a *app) *cobra.Command {
	var dir string
	var opts export.KamajiOptions
	cmd := a.newCommand(commandSpec{
		Use:   "kamaji",
		Short: "Describe a new cluster like this one with a control plane hosted by Kamaji",
		Long: "Write the cluster file for Cluster API's Kamaji, OpenStack, kubeadm and Helm add-on providers. It asks no cloud.\n" +
			"The result describes a new cluster, whose workers run kubeadm and not Talos.",
		Example: a.examples(
			"# Host the control plane in the management cluster", "export kamaji --output-dir tenant --image ubuntu-kube-v1.36.3",
			"# Host it in another cluster", "export kamaji --output-dir tenant --host-secret hosting --host-namespace tenants"),
		Flags: filenameFlag | outputFlag,
		Check: func() error { return checkOutputDir(dir) },
		OnCluster: func(ctx context.Context, c *ops.Cluster) error {
			tree, err := c.ExportKamaji(ctx, opts)
			if err != nil {
				return err
			}
			return writeExport(a, tree, dir)
		},
	})
	flags := cmd.Flags()
	flags.StringVar(&opts.Image, "image", "", "the workers' Glance image, with kubeadm and cloud-init (default: kubeadm-vVERSION)")
	flags.StringVar(&opts.DataStore, "datastore", "default", "Kamaji's DataStore")
	flags.StringVar(&opts.HostSecret, "host-secret", "", "a Secret whose key kubeconfig leads to another cluster that hosts the control plane")
	flags.StringVar(&opts.HostNamespace, "host-namespace", "", "the control plane's namespace in that cluster (default: --namespace)")
	addNewClusterFlags(cmd, &dir, &opts.ClusterOptions)
	return cmd
}

func checkOutputDir(dir string) error {
	if dir == "" {
		return problem.Usage("--output-dir is required").Next("Name the folder to write. It is made if need be.")
	}
	return nil
}

func writeExport(a *app, tree *export.Tree, dir string) error {
	written, err := tree.Write(dir)
	if err != nil {
		return err
	}
	result := struct {
		Target    string `json:"target"`
		Directory string `json:"directory"`
		export.Written
		Notes []export.Note `json:"notes"`
	}{tree.Target, dir, written, append([]export.Note{}, tree.Notes...)}
	return a.print(result, func(w *page) {
		w.printf("Wrote %d files to %s.\n", len(written.Files), dir)
		if len(written.Removed) > 0 {
			w.printf("Removed from the last export: %s\n", strings.Join(written.Removed, ", "))
		}
		if len(tree.Notes) > 0 {
			w.println("\nNot carried over as it is:")
		}
		for _, note := range tree.Notes {
			w.printf("  %s: %s\n", note.Field, strings.ReplaceAll(note.Reason, "**", ""))
		}
		w.printf("\n%s says how to apply it.\n", filepath.Join(dir, export.GuideFile))
	})
}
