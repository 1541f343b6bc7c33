apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: openstacknodeclasses.karpenter.openstack-talos
spec:
  group: karpenter.openstack-talos
  scope: Cluster
  names:
    kind: OpenStackNodeClass
    listKind: OpenStackNodeClassList
    plural: openstacknodeclasses
    singular: openstacknodeclass
    shortNames: [osnc]
    categories: [karpenter]
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Pool, type: string, jsonPath: .spec.pool}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Shortage, type: string, jsonPath: '.status.shortages[0].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Flavors, type: string, jsonPath: .spec.flavors, priority: 1}
      schema:
        openAPIV3Schema:
          description: Builds nodes as a worker pool of cluster.yaml does.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [pool]
              properties:
                pool:
                  description: The worker pool whose image, disk, zones and machine config the nodes get.
                  type: string
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: cannot change. Make another class}
                flavors:
                  description: The Nova flavors to choose from, by name or ID. The default is the pool's flavor.
                  type: array
                  items: {type: string, minLength: 1}
            status:
              type: object
              properties:
                templateHash:
                  description: Changes with whatever outdates the pool's nodes.
                  type: string
                shortages:
                  description: The flavors that the cloud has lately had no room for.
                  type: array
                  items:
                    type: object
                    properties:
                      flavor: {type: string}
                      zone: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      time: {type: string}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
