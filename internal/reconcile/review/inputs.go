package review

import (
	"context"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"reflect"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// stretching makes guesses slow. A patch may hold a password that the plan hides, and a reader has no key for an HMAC.
const stretching = 50_000

// Inputs returns the digests for SavedPlan.Inputs. They are the same for every checkout of the file,
// with or without the values of its !env and !file secrets.
func Inputs(ctx context.Context, file *spec.Cluster, projectID string) (map[string]string, error) {
	digests, err := sections(file)
	if err != nil {
		return nil, err
	}
	chart := func(path string) (string, error) { return helm.ChartDigest(ctx, path) }
	type local struct {
		field, path string
		digest      func(string) (string, error)
	}
	locals := []local{
		{"talos.imageFile", file.Talos.ImageFile, func(path string) (string, error) { return image.FileDigest(ctx, path) }},
		{"ccm.kustomize", file.CCM.Kustomize, helm.OverlayDigest},
		{"csi.kustomize", file.CSI.Kustomize, helm.OverlayDigest},
	}
	if _, err := os.Stat(file.Resolve(file.CCM.Chart)); err == nil {
		locals = append(locals, local{"ccm.chart", file.CCM.Chart, chart})
	}
	release := func(field string, r spec.Release) {
		locals = append(locals, local{field + ".kustomize", r.Kustomize, helm.OverlayDigest})
		if r.Local() {
			locals = append(locals, local{field + ".chart", r.Chart, chart})
		}
	}
	release("cni", file.CNI.Release)
	for i, addon := range file.Addons {
		release(fmt.Sprintf("addons[%d]", i), addon.Release)
	}
	for _, l := range locals {
		if l.path == "" {
			continue
		}
		digest, err := l.digest(file.Resolve(l.path))
		if err != nil {
			return nil, problem.Usage("%s: %w", file.Locate(l.field), err)
		}
		digests[l.path] += digest
	}
	for name, digest := range digests {
		key, err := pbkdf2.Key(sha256.New, digest, []byte(projectID+"/"+file.Name+"/"+name), stretching, 16)
		if err != nil {
			return nil, err
		}
		digests[name] = hex.EncodeToString(key)
	}
	return digests, nil
}

// sections returns, in a normal form, each top-level field of the merged file, and each patch file by its path.
func sections(file *spec.Cluster) (map[string]string, error) {
	file, err := file.WithoutSecrets()
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(file)
	if err != nil {
		return nil, err
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(text, &fields); err != nil {
		return nil, err
	}
	texts := map[string]string{}
	for name, value := range fields {
		texts[name] = string(value)
	}
	for _, patch := range patchesIn(reflect.ValueOf(file).Elem()) {
		if patch.Path != "" {
			// Unlike JSON, this form takes every number that YAML can spell. It sorts the keys too, and has no comments.
			texts[patch.Path] = fmt.Sprintf("%#v", redact.Documents(patch.YAML))
		}
	}
	return texts, nil
}

// patchesIn finds the patches wherever the file's types hold them, so that no new field is left out.
func patchesIn(value reflect.Value) (patches []spec.Patch) {
	switch {
	case !value.CanInterface():
	case value.Type() == reflect.TypeFor[spec.Patch]():
		return []spec.Patch{value.Interface().(spec.Patch)}
	case value.Kind() == reflect.Pointer && !value.IsNil():
		return patchesIn(value.Elem())
	case value.Kind() == reflect.Slice:
		for _, entry := range value.Seq2() {
			patches = append(patches, patchesIn(entry)...)
		}
	case value.Kind() == reflect.Struct:
		for i := range value.NumField() {
			patches = append(patches, patchesIn(value.Field(i))...)
		}
	}
	return patches
}
