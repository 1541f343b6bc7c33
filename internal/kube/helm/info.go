package helm

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	helmrelease "helm.sh/helm/v3/pkg/release"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"

	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/kube"
)

// Info describes the newest revision of a release.
type Info struct {
	Name, Namespace         string
	ChartName, ChartVersion string
	Revision                int
	Status                  string
	// Ours is false for a release that another tool installed.
	Ours bool
	Role string
	// Ready says that Await has seen this revision rolled out.
	Ready bool

	last *helmrelease.Release
}

// Find returns nil if the namespace has no such release.
func Find(kubeClient *kube.Client, namespace, name string) (*Info, error) {
	conn := (&Release{Name: name, Namespace: namespace}).connect(kubeClient)
	err := conn.readHistory()
	return conn.info(), err
}

// info returns nil if there is no revision.
func (conn *connection) info() *Info {
	last := conn.last
	if last == nil {
		return nil
	}
	info := &Info{
		Name: conn.Name, Namespace: conn.Namespace, Revision: last.Version, Status: last.Info.Status.String(), Ours: last.Labels[keys.Managed] == "true",
		Role: last.Labels[keys.Role], Ready: last.Labels[keys.Ready] == strconv.Itoa(last.Version), last: last,
	}
	if last.Chart != nil && last.Chart.Metadata != nil {
		info.ChartName, info.ChartVersion = last.Chart.Name(), last.Chart.Metadata.Version
	}
	return info
}

// List returns our releases of one role, in the order in which they were first installed.
func List(ctx context.Context, kubeClient *kube.Client, role string) ([]*Info, error) {
	client, err := metadata.NewForConfig(kubeClient.Config)
	if err != nil {
		return nil, err
	}
	records, err := client.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).
		List(ctx, metav1.ListOptions{LabelSelector: "owner=helm," + keys.Managed + "=true," + keys.Role + "=" + role})
	if err != nil {
		return nil, fmt.Errorf("listing Helm releases: %w", err)
	}
	var found []*Info
	seen := map[[2]string]bool{}
	for _, record := range records.Items {
		key := [2]string{record.Namespace, record.Labels["name"]}
		if seen[key] {
			continue
		}
		seen[key] = true
		if info, err := Find(kubeClient, key[0], key[1]); err != nil {
			return nil, err
		} else if info != nil && info.Ours && info.Role == role && info.last.Info.Status != helmrelease.StatusUninstalled {
			found = append(found, info)
		}
	}
	slices.SortStableFunc(found, func(a, b *Info) int {
		return time.Time.Compare(a.last.Info.FirstDeployed.Time, b.last.Info.FirstDeployed.Time)
	})
	return found, nil
}

// Removal lists what Release.Remove would do to each object.
func (i *Info) Removal() []string { return summarize(edits(i.last.Manifest, "")) }

// HasVersion reports whether the chart is of that version, with or without a leading v.
func (i *Info) HasVersion(version string) bool {
	return strings.TrimPrefix(i.ChartVersion, "v") == strings.TrimPrefix(version, "v")
}

// HasValues reports whether the revision was given exactly these values.
func (i *Info) HasValues(values map[string]any) bool { return sameValues(i.last.Config, values) }

// Given returns the revision's Release.Given, or nil if it has no such record.
func (i *Info) Given() []string { return givenIn(i.last) }

func givenIn(revision *helmrelease.Release) (given []string) {
	if revision.Chart == nil || revision.Chart.Metadata == nil || json.Unmarshal([]byte(revision.Chart.Metadata.Annotations[keys.Given]), &given) != nil {
		return nil
	}
	return given
}
