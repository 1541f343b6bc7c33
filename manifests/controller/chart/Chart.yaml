apiVersion: v2
name: openstack-talos-controller
description: Scales, heals and backs up a Talos cluster on OpenStack
version: 1.0.0
