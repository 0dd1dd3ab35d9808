# Generated from shared/resources by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podpools.simmer.dev
spec:
  group: simmer.dev
  names:
    kind: PodPool
    plural: podpools
    singular: podpool
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.size
      name: Size
      type: integer
    - jsonPath: .status.idle
      name: Idle
      type: integer
    - jsonPath: .status.starting
      name: Starting
      type: integer
    - jsonPath: .status.claimed
      name: Claimed
      type: integer
    - jsonPath: .status.waiting
      name: Waiting
      type: integer
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A PodPool keeps pods of one template warm until they are claimed.
        properties:
          spec:
            description: Pods of one template, kept warm until they are claimed.
            properties:
              claimTtl:
                description: >-
                  The TTL of claims that give none, such as 90s or 1h30m. 0s means never. Unset
                  means 1h.
                nullable: true
                type: string
              claimsPerPod:
                default: 1
                description: How many claims share one pod. Only 1 is supported.
                format: int32
                type: integer
                x-kubernetes-validations:
                - message: "shared pods are not supported yet: leave claimsPerPod out"
                  rule: self == 1
              maxSize:
                description: A cap on starting, idle and claimed pods together. Unset means no cap.
                format: int32
                minimum: 0.0
                nullable: true
                type: integer
              reuse:
                default: false
                description: Whether a released pod stays in the pool. Only false is supported.
                type: boolean
                x-kubernetes-validations:
                - message: "reuse is not supported yet: leave it out"
                  rule: "!self"
              size:
                default: 1
                description: How many pods to keep waiting. A claimed pod no longer counts.
                format: int32
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              template:
                description: A PodTemplateSpec. The API server checks it when a pod is made from it.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - template
            type: object
            x-kubernetes-validations:
            - message: "spec.maxSize is below spec.size: raise maxSize or lower size"
              rule: "!has(self.maxSize) || self.maxSize >= self.size"
          status:
            nullable: true
            properties:
              claimed:
                description: Pods assigned to a claim.
                format: int32
                type: integer
              conditions:
                description: Ready, Progressing and Degraded.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              idle:
                description: Pods that a claim can have now.
                format: int32
                type: integer
              observedGeneration:
                description: The newest generation that the pod-factory has stored.
                format: int64
                type: integer
              outdated:
                description: Idle and starting pods of an older template.
                format: int32
                type: integer
              phase:
                enum:
                - Pending
                - Warming
                - Updating
                - Ready
                - Degraded
                - Invalid
                type: string
              replicas:
                description: Idle and starting pods, which are those that spec.size counts.
                format: int32
                type: integer
              revision:
                description: Identifies the current template.
                type: string
              selector:
                description: Selects the pods that spec.size counts.
                type: string
              starting:
                description: Pods that exist and cannot be offered yet.
                format: int32
                type: integer
              target:
                description: How many pods the pool is to keep waiting.
                format: int32
                type: integer
              waiting:
                description: Claims that have no pod yet.
                format: int32
                type: integer
            required:
            - claimed
            - conditions
            - idle
            - observedGeneration
            - outdated
            - phase
            - replicas
            - revision
            - selector
            - starting
            - target
            - waiting
            type: object
        required:
        - spec
        title: PodPool
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.size
        statusReplicasPath: .status.replicas
      status: {}
