package reconcile

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/catalog/release"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// The entries of the record of the file. They, and what goes into their digests, are a stored format.
const (
	entryKey        = "key"
	entryRanges     = "ranges"
	entryCCM        = "ccm"
	entryCSI        = "csi"
	entryCNI        = "cni"
	entryController = "controller"
	entryNodes      = "nodes"
	entryPool       = "pool:"
	entryAddon      = "addon:"
)

// fileRecord keeps digests of the file's parts in the cloud, by which a reader tells what was edited since the last run.
// Anyone in the project can read them, and a patch may hold a password. So they cover no !env or !file value, and are
// keyed with the age recipients, which only those know who have the file. A cluster without recipients has no record.
type fileRecord struct {
	held, wanted infra.FileRecord
}

// Check never fails: no run is held up by a record that only readers use.
func (r *fileRecord) Check(ctx context.Context, b *basis, warn warn) error {
	r.held = b.Observed.FileRecord()
	if len(b.file.State.AgeRecipients) == 0 {
		return nil
	}
	wanted, err := recordOf(ctx, b)
	if err == nil && !wanted.Fits() {
		err = errors.New("it has too many pools and add-ons")
	}
	if err != nil {
		warn("readers' plans cannot show edits of this file's patches and add-ons: " + firstLine(err))
		return nil
	}
	r.wanted = wanted
	return nil
}

func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}

// comparable reports whether both records exist, and have the same key.
func (r *fileRecord) comparable() bool {
	return len(r.wanted) > 0 && r.held[entryKey] == r.wanted[entryKey]
}

// edited reports whether a part is known to differ from the last run's.
func (r *fileRecord) edited(entry string) bool {
	return r.comparable() && r.held[entry] != r.wanted[entry]
}

// Steps must come last. A first record alone is no reason for a run, so it waits for one that changes something.
func (r *fileRecord) Steps(p *pass) error {
	if maps.Equal(r.held, r.wanted) || !p.appliesWholeFile() || !r.comparable() && len(p.graph.Changes()) == 0 {
		return nil
	}
	step := graph.Step{
		Action: graph.Wait, Resource: api.ResourceRecord, Subject: new("file"), Kind: "record of the file", Detail: "for readers' plans",
		After: xslices.Map(p.graph.Steps(), func(step *graph.Step) graph.Key { return step.ID }),
		Run:   func(ctx context.Context, _ *progress.Task) error { return p.layout.RecordFile(ctx, r.wanted) },
	}
	if r.comparable() {
		step.Action = graph.Update
	}
	p.graph.Add(step)
	return nil
}

// coversFile reports whether the run sets out to apply all of the file.
func (b *basis) coversFile() bool {
	return b.Intent.reaches(api.Installed) && !b.Intent.oneNode() && !b.Intent.limited() && b.restore == nil
}

// appliesWholeFile reports whether the pass leaves nothing of the file for later.
func (p *pass) appliesWholeFile() bool {
	if !p.running() || !p.coversFile() {
		return p.coversFile()
	}
	unread := slices.ContainsFunc(p.nodeChanges, func(change api.NodeChange) bool { return change.Action == api.NodeUnknown })
	return !unread && p.decision.Postponed == "" && p.kubernetesAnswered()
}

func recordOf(ctx context.Context, b *basis) (infra.FileRecord, error) {
	file, err := b.file.WithoutSecrets()
	if err != nil {
		return nil, err
	}
	record := infra.FileRecord{}
	key := []byte(strings.Join(pick.Distinct(file.State.AgeRecipients), " "))
	add := func(entry string, parts ...any) {
		mac := hmac.New(sha256.New, key)
		err = errors.Join(err, json.NewEncoder(mac).Encode(append(parts, entry)))
		record[entry] = hex.EncodeToString(mac.Sum(nil)[:4])
	}
	filesOf := func(r spec.Release) string {
		digest, unread := localDigest(ctx, file, r)
		err = errors.Join(err, unread)
		return digest
	}

	add(entryKey)
	add(entryRanges, file.Kubernetes.PodCIDR, file.Kubernetes.ServiceCIDR)
	var workers []any
	for _, pool := range file.Pools() {
		all := Settings(file, pool, nil)
		if !pool.ControlPlane && file.ControllerBuildsWorkers() {
			workers = append(workers, pool.Name, pool.Count, pool.Autoscale, maps.Clone(all))
		}
		// Each server has the others on record as they are.
		maps.DeleteFunc(all, func(_, text string) bool { return !strings.HasPrefix(text, infra.HashedSetting) })
		add(entryPool+pool.Name, all, pool.ControlPlane && file.Backup != nil)
	}
	if len(file.Talos.NodePatches) > 0 {
		add(entryNodes, machineconfig.NodeSettings(file))
	}
	add(entryCCM, file.CCM, file.Talos.Proxy, filesOf(spec.Release{Kustomize: file.CCM.Kustomize}))
	if !file.CSI.Off() {
		add(entryCSI, file.CSI, filesOf(spec.Release{Kustomize: file.CSI.Kustomize}), file.CCM.Values, file.Talos.Proxy, b.finalKubernetes())
	}
	if file.CNI.HasChart() {
		add(entryCNI, file.CNI, filesOf(file.CNI.Release))
	}
	for _, addon := range file.Addons {
		add(addonEntry(release.AddonNamespace(addon), addon.Name), addon, filesOf(addon.Release))
	}
	if file.NeedsController() {
		if workers != nil {
			workers = append(workers, b.resolved.Desired.Versions.Talos, b.finalKubernetes())
		}
		add(entryController, file.Controller, file.Repair, file.Backup, file.SignsKubeletCertificates(), file.CCM.Values, file.Talos.Proxy, workers)
	}
	return record, err
}

func addonEntry(namespace, name string) string { return entryAddon + namespace + ":" + name }

// localDigest covers the files that a release reads from this machine.
func localDigest(ctx context.Context, file *spec.Cluster, r spec.Release) (string, error) {
	var chart, overlay string
	var chartErr, overlayErr error
	if r.Local() {
		chart, chartErr = helm.ChartDigest(ctx, file.Resolve(r.Chart))
	}
	if r.Kustomize != "" {
		overlay, overlayErr = helm.OverlayDigest(file.Resolve(r.Kustomize))
	}
	return chart + overlay, errors.Join(chartErr, overlayErr)
}
