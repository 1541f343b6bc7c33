# Applied to the rendered chart.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rendered.yaml
labels:
  - pairs:
      app.kubernetes.io/part-of: openstack-talos
    includeTemplates: true
