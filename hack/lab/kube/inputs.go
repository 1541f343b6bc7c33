package kube

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// source is a Secret or ConfigMap that a pod refers to.
type source struct {
	secret   bool
	name     string
	optional *bool
	items    []corev1.KeyToPath
}

// read fetches a source with the node's own rights.
func (c *container) read(ctx context.Context, from source) (map[string][]byte, error) {
	data := map[string][]byte{}
	var err error
	if from.secret {
		var secret *corev1.Secret
		secret, err = c.client.CoreV1().Secrets(c.pod.Namespace).Get(ctx, from.name, metav1.GetOptions{})
		if err == nil {
			data = secret.Data
		}
	} else {
		var configMap *corev1.ConfigMap
		configMap, err = c.client.CoreV1().ConfigMaps(c.pod.Namespace).Get(ctx, from.name, metav1.GetOptions{})
		if err == nil {
			for key, text := range configMap.Data {
				data[key] = []byte(text)
			}
		}
	}
	optional := from.optional != nil && *from.optional
	if err != nil && (!optional || !apierrors.IsNotFound(err)) {
		return nil, err
	}
	if len(from.items) == 0 {
		return data, nil
	}
	chosen := map[string][]byte{}
	for _, item := range from.items {
		if value, ok := data[item.Key]; ok {
			chosen[item.Path] = value
		} else if !optional {
			return nil, fmt.Errorf("%s has no key %s", from.name, item.Key)
		}
	}
	return chosen, nil
}

// mount writes the container's volumes below root, which stands for its "/".
func (c *container) mount(ctx context.Context, root string) error {
	for _, mount := range c.VolumeMounts {
		volume := c.pod.Spec.Volumes[slices.IndexFunc(c.pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		files, err := c.volumeFiles(ctx, volume)
		if claim := volume.PersistentVolumeClaim; claim != nil {
			err = c.mountClaim(ctx, claim.ClaimName, filepath.Join(root, filepath.Join("/", mount.MountPath)))
		}
		if volume.EmptyDir != nil {
			err = os.MkdirAll(filepath.Join(root, filepath.Join("/", mount.MountPath)), 0o700)
		}
		if mount.SubPath != "" && volume.EmptyDir == nil {
			files = map[string][]byte{"": files[mount.SubPath]}
		}
		for name, data := range files {
			path := filepath.Join(root, filepath.Join("/", mount.MountPath, name))
			err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, rerootFiles(data, root), 0o600))
		}
		if err != nil {
			return fmt.Errorf("MountVolume.SetUp failed for volume %q: %w", mount.Name, err)
		}
	}
	return os.MkdirAll(root, 0o700)
}

// rerootFiles moves the paths that a cloud.conf names below root. One that
// exists only on this machine is then missing, as it would be in a pod.
func rerootFiles(data []byte, root string) []byte {
	return regexp.MustCompile(`(?mi)^(\s*[a-z]+-file\s*=\s*"?)/`).ReplaceAll(data, []byte("${1}"+strings.ReplaceAll(root, "$", "$$")+"/"))
}

func (c *container) volumeFiles(ctx context.Context, volume corev1.Volume) (map[string][]byte, error) {
	switch {
	case volume.Secret != nil:
		return c.read(ctx, source{true, volume.Secret.SecretName, volume.Secret.Optional, volume.Secret.Items})
	case volume.ConfigMap != nil:
		return c.read(ctx, source{false, volume.ConfigMap.Name, volume.ConfigMap.Optional, volume.ConfigMap.Items})
	case volume.Projected == nil:
		return nil, nil
	}
	all := map[string][]byte{}
	for _, part := range volume.Projected.Sources {
		var files map[string][]byte
		var err error
		switch {
		case part.Secret != nil:
			files, err = c.read(ctx, source{true, part.Secret.Name, part.Secret.Optional, part.Secret.Items})
		case part.ConfigMap != nil:
			files, err = c.read(ctx, source{false, part.ConfigMap.Name, part.ConfigMap.Optional, part.ConfigMap.Items})
		case part.ServiceAccountToken != nil:
			all[part.ServiceAccountToken.Path], err = c.token(ctx)
		}
		if err != nil {
			return nil, err
		}
		for name, data := range files {
			all[name] = data
		}
	}
	return all, nil
}

func (c *container) token(ctx context.Context) ([]byte, error) {
	p := c.pod
	reply, err := c.client.CoreV1().ServiceAccounts(p.Namespace).CreateToken(ctx, p.Spec.ServiceAccountName, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{
			ExpirationSeconds: new(int64(30 * 24 * 3600)), // it is never refreshed
			BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: p.Name, UID: p.UID},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	return []byte(reply.Status.Token), nil
}

func (c *container) environment(ctx context.Context) (map[string]string, error) {
	env := map[string]string{}
	add := func(prefix string, from source) error {
		data, err := c.read(ctx, from)
		for key, value := range data {
			env[prefix+key] = string(value)
		}
		return err
	}
	var err error
	for _, from := range c.EnvFrom {
		if from.SecretRef != nil {
			err = errors.Join(err, add(from.Prefix, source{true, from.SecretRef.Name, from.SecretRef.Optional, nil}))
		} else if from.ConfigMapRef != nil {
			err = errors.Join(err, add(from.Prefix, source{false, from.ConfigMapRef.Name, from.ConfigMapRef.Optional, nil}))
		}
	}
	for _, v := range c.Env {
		switch from := v.ValueFrom; {
		case from == nil:
			env[v.Name] = expand(v.Value, env)
		case from.SecretKeyRef != nil:
			ref := from.SecretKeyRef
			err = errors.Join(err, add("", source{true, ref.Name, ref.Optional, []corev1.KeyToPath{{Key: ref.Key, Path: v.Name}}}))
		case from.ConfigMapKeyRef != nil:
			ref := from.ConfigMapKeyRef
			err = errors.Join(err, add("", source{false, ref.Name, ref.Optional, []corev1.KeyToPath{{Key: ref.Key, Path: v.Name}}}))
		case from.FieldRef != nil:
			env[v.Name] = map[string]string{
				"metadata.name": c.pod.Name, "metadata.namespace": c.pod.Namespace, "metadata.uid": string(c.pod.UID),
				"spec.nodeName": c.pod.Spec.NodeName, "status.podIP": c.pod.ip.String(), "status.hostIP": c.kubelet.machine.Load().IP.String(),
			}[from.FieldRef.FieldPath]
		}
	}
	return env, err
}

// arguments returns what follows the program's name.
func (c *container) arguments(env map[string]string) []string {
	var args []string
	for _, arg := range slices.Concat(c.Command[min(1, len(c.Command)):], c.Args) {
		args = append(args, expand(arg, env))
	}
	return args
}

// expand replaces $(NAME) and $$ as Kubernetes does.
func expand(text string, env map[string]string) string {
	return regexp.MustCompile(`\$\$|\$\([^)]*\)`).ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		if value, ok := env[match[2:len(match)-1]]; ok {
			return value
		}
		return match
	})
}
