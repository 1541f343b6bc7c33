// Command openstack-talos-controller scales, heals and backs up the cluster that it runs in.
package main

import (
	_ "github.com/google/go-containerregistry/pkg/registry" // unwritten
	_ "github.com/google/go-containerregistry/pkg/v1/remote"
	_ "github.com/minio/minio-go/v7"
	_ "github.com/robfig/cron/v3"
	_ "sigs.k8s.io/karpenter/pkg/cloudprovider/metrics"
	_ "sigs.k8s.io/karpenter/pkg/controllers"
	_ "sigs.k8s.io/karpenter/pkg/operator"
)

func main() {}
