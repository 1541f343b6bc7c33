package helm

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/siderolabs/gen/xslices"
	"helm.sh/helm/v3/pkg/action"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/cli"
	"helm.sh/helm/v3/pkg/getter"
	"helm.sh/helm/v3/pkg/registry"
	"helm.sh/helm/v3/pkg/repo"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
)

// Chart is a Helm chart held in memory.
type Chart struct {
	Name, Version string
	// Defaults are the chart's own values.
	Defaults map[string]any
	// The files are kept instead of the parsed chart, which Helm changes as it renders.
	files []*loader.BufferedFile
}

func newChart(files ...*loader.BufferedFile) (*Chart, error) {
	parsed, err := (&Chart{files: files}).parse()
	if err != nil {
		return nil, err
	}
	return &Chart{Name: parsed.Name(), Version: parsed.Metadata.Version, Defaults: parsed.Values, files: files}, nil
}

// Embedded reads the chart whose Chart.yaml lies at the root of folder.
func Embedded(folder fs.FS) (*Chart, error) {
	var files []*loader.BufferedFile
	err := fs.WalkDir(folder, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(folder, name)
		files = append(files, &loader.BufferedFile{Name: name, Data: data})
		return err
	})
	if err != nil {
		return nil, err
	}
	return newChart(files...)
}

func (c *Chart) parse() (*chart.Chart, error) {
	// LoadFiles renames the files of subcharts in place.
	return loader.LoadFiles(xslices.Map(c.files, func(file *loader.BufferedFile) *loader.BufferedFile { return new(*file) }))
}

// Locate fetches a chart. The reference is a folder, an archive or its URL,
// REPOSITORY-URL/NAME[@VERSION], oci://HOST/PATH[:VERSION], or REPO/NAME[@VERSION]
// for a repository that helm knows. Helm's stored logins apply.
func Locate(ctx context.Context, reference string) (*Chart, error) {
	return load(ctx, reference, "Give a path, REPOSITORY-URL/NAME@VERSION or oci://HOST/PATH:VERSION.")
}

// Fetch is Locate for a chart as the cluster file names it: a path, an oci://
// reference, or a name in a repository. Without a name it returns a chart
// with no objects, which carries a plain kustomization.
func Fetch(ctx context.Context, repository, name, version string) (*Chart, error) {
	const next = "Check the name and the version, and that this machine reaches that host. `helm repo add` and `helm registry login` store a login."
	switch {
	case name == "":
		return newChart(&loader.BufferedFile{Name: "Chart.yaml", Data: []byte("{apiVersion: v2, name: kustomization, version: 0.0.0}")})
	case repository != "":
		reference, err := url.JoinPath(repository, name+"@"+version)
		if err != nil {
			return nil, err
		}
		return load(ctx, reference, next)
	case registry.IsOCI(name):
		return load(ctx, name+":"+version, next)
	}
	absolute, err := filepath.Abs(name)
	if err == nil {
		_, err = os.Stat(absolute)
	}
	if err != nil {
		return nil, problem.Usage("%s", err).Next("Paths start at the folder of the file that names them. A chart in a repository needs repository and version.")
	}
	return load(ctx, absolute, "A chart is a folder with a Chart.yaml, or its archive.")
}

func load(ctx context.Context, reference, next string) (*Chart, error) {
	loaded, err := interruptibly(ctx, func() (*chart.Chart, error) { return fetch(reference) })
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	secrets := redact.New(redact.Find(reference)...)
	if err != nil {
		return nil, secrets.Error(problem.New("chart %s cannot be loaded: %w", reference, err).Next("%s", next))
	}
	if err := action.CheckDependencies(loaded, loaded.Metadata.Dependencies); err != nil {
		return nil, secrets.Error(problem.New("chart %s lacks a dependency: %w", reference, err).
			Next("Run `helm dependency build` in its folder, or use the packaged chart."))
	}
	c := Chart{Name: loaded.Name(), Version: loaded.Metadata.Version, Defaults: loaded.Values}
	for _, file := range loaded.Raw {
		c.files = append(c.files, &loader.BufferedFile{Name: file.Name, Data: file.Data})
	}
	return &c, nil
}

func fetch(reference string) (*chart.Chart, error) {
	_, err := os.Stat(reference)
	if err == nil {
		return loader.Load(reference)
	}
	if !strings.Contains(reference, "://") {
		if strings.Count(reference, "/") != 1 || strings.HasPrefix(reference, ".") || strings.HasPrefix(reference, "/") {
			return nil, err
		}
		name, version, _ := strings.Cut(reference, "@")
		return download(name, action.ChartPathOptions{Version: version}, cli.New())
	}
	address, err := url.Parse(reference)
	if err != nil {
		return nil, errors.New("it is not a valid URL")
	}
	settings := cli.New()
	if _, err := os.Stat(settings.RepositoryConfig); err != nil {
		// Leave no cache behind for someone who does not use helm.
		if settings.RepositoryCache, err = os.MkdirTemp("", "chart"); err != nil {
			return nil, err
		}
		defer func() { _ = os.RemoveAll(settings.RepositoryCache) }()
	}
	switch {
	case address.Scheme == registry.OCIScheme:
		loaded, err := download(reference, action.ChartPathOptions{}, settings)
		// As with container engines, only a registry on this machine may do without TLS.
		local := address.Hostname() == "localhost" || net.ParseIP(address.Hostname()).IsLoopback()
		if err != nil && local && strings.Contains(err.Error(), "HTTP response to HTTPS client") {
			return download(reference, action.ChartPathOptions{PlainHTTP: true}, settings)
		}
		return loaded, err
	case strings.HasSuffix(address.Path, ".tgz"):
		return download(reference, action.ChartPathOptions{}, settings)
	}
	repository, last := path.Split(address.Path)
	name, version, _ := strings.Cut(last, "@")
	address.Path, address.RawPath = repository, ""
	return downloadFrom(address.String(), name, version, settings)
}

// downloadFrom downloads a chart from a repository. It looks the archive up itself, since LocateChart would prefer a
// local folder that has the chart's name.
func downloadFrom(repository, name, version string, settings *cli.EnvSettings) (*chart.Chart, error) {
	var login repo.Entry
	if known, err := repo.LoadFile(settings.RepositoryConfig); err == nil {
		for _, entry := range known.Repositories {
			if strings.TrimSuffix(entry.URL, "/") == strings.TrimSuffix(repository, "/") {
				login = *entry
			}
		}
	}
	getters := getter.All(settings)
	archive, err := repo.FindChartInAuthAndTLSAndPassRepoURL(repository, login.Username, login.Password, name, version,
		login.CertFile, login.KeyFile, login.CAFile, login.InsecureSkipTLSverify, login.PassCredentialsAll, getters)
	if err != nil {
		return nil, err
	}
	if registry.IsOCI(archive) {
		return download(archive, action.ChartPathOptions{}, settings)
	}
	// Helm's own download fails if the cached index of any other repository is missing.
	scheme, _, _ := strings.Cut(archive, ":")
	client, err := getters.ByScheme(scheme)
	if err != nil {
		return nil, err
	}
	data, err := client.Get(archive, getter.WithURL(repository), getter.WithBasicAuth(login.Username, login.Password),
		getter.WithPassCredentialsAll(login.PassCredentialsAll), getter.WithTLSClientConfig(login.CertFile, login.KeyFile, login.CAFile),
		getter.WithInsecureSkipVerifyTLS(login.InsecureSkipTLSverify))
	if err != nil {
		return nil, err
	}
	return loader.LoadArchive(data)
}

func download(name string, source action.ChartPathOptions, settings *cli.EnvSettings) (*chart.Chart, error) {
	options := []registry.ClientOption{registry.ClientOptWriter(io.Discard), registry.ClientOptCredentialsFile(settings.RegistryConfig)}
	if source.PlainHTTP {
		options = append(options, registry.ClientOptPlainHTTP())
	}
	client, err := registry.NewClient(options...)
	if err != nil {
		return nil, err
	}
	install := action.NewInstall(&action.Configuration{})
	install.ChartPathOptions = source
	install.SetRegistryClient(client)
	file, err := install.LocateChart(name, settings)
	if err != nil {
		return nil, err
	}
	return loader.Load(file)
}

// Files returns the chart's files by their path within it.
func (c *Chart) Files() map[string][]byte {
	files := map[string][]byte{}
	for _, file := range c.files {
		files[file.Name] = file.Data
	}
	return files
}
