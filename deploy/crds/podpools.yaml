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
              allowAnnotations:
                description: The same for annotations.
                items:
                  type: string
                nullable: true
                type: array
              allowLabels:
                description: >-
                  The label keys that claims may set, such as team or example.com/*. Unset means
                  *, which is every key with no prefix.
                items:
                  type: string
                nullable: true
                type: array
              allowOverrides:
                description: What claims may change in the template. Unset means nothing.
                items:
                  enum:
                  - image
                  - command
                  - args
                  - env
                  - resources
                  - pinCpus
                  - ports
                  - probes
                  - lifecycle
                  - securityContext
                  - sidecars
                  - initContainers
                  - runtimeContainer
                  - otherContainers
                  - volumes
                  - gracePeriod
                  - nodeSelector
                  - affinity
                  - tolerations
                  - topologySpread
                  - runtimeClass
                  - scheduler
                  - hostAliases
                  - dns
                  - privileged
                  - capabilities
                  - hostNamespaces
                  - hostPaths
                  - hostPorts
                  - secrets
                  - storage
                  - resourceClaims
                  - serviceAccount
                  - priorityClass
                  - nodeName
                  type: string
                nullable: true
                type: array
              claimTtl:
                description: >-
                  The TTL of claims that give none, such as 90s or 1h30m. 0s means never. Unset
                  means 1h.
                nullable: true
                type: string
              claimsPerPod:
                default: 1
                description: How many claims may share one pod. Above 1, pods are reused too.
                format: int32
                maximum: 1000.0
                minimum: 1.0
                type: integer
              idleTimeout:
                description: >-
                  How long a pod above size may stay idle. Unset means 1m in a pool that reuses
                  pods, and else 0s.
                nullable: true
                type: string
              keepFailedFor:
                description: How long a failed pod is kept for inspection. Unset means 0s.
                nullable: true
                type: string
              mainContainer:
                description: >-
                  The container that overrides and the token's hash are for. Unset means the
                  first.
                nullable: true
                type: string
              maxIdleAge:
                description: >-
                  An idle pod that was created longer ago than this is replaced. Unset or 0s
                  means never.
                nullable: true
                type: string
              maxSize:
                description: A cap on starting, idle and claimed pods together. Unset means no cap.
                format: int32
                minimum: 0.0
                nullable: true
                type: integer
              maxUses:
                description: How many claims a reused pod serves in its life. Unset means no limit.
                format: int32
                minimum: 1.0
                nullable: true
                type: integer
              overrideLimits:
                description: Bounds on what allowOverrides allows.
                nullable: true
                properties:
                  imagePrefixes:
                    description: An image that a claim names must start with one of these. Unset means any image.
                    items:
                      type: string
                    minItems: 1
                    nullable: true
                    type: array
                  maxResources:
                    default: {}
                    description: The most of each resource that a pod's containers may have together.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              pendingAlarmAfter:
                description: How long a pod may be Pending before an alarm. 0s means never. Unset means 2m.
                nullable: true
                type: string
              placement:
                description: >-
                  Which pod a claim gets, if it does not say. Unset means the fullest pod, then
                  the oldest.
                enum:
                - Pack
                - Spread
                - null
                nullable: true
                type: string
              podToken:
                description: >-
                  Whether each pod starts with the hash of a token that only its claim's acquire
                  returns.
                nullable: true
                type: boolean
              resizeInPlace:
                description: Whether a claim that changes only CPU and memory may have a warm pod resized.
                nullable: true
                type: boolean
              reuse:
                default: false
                description: Whether a released pod stays in the pool.
                type: boolean
              sharedEnv:
                description: Names in the main container's env that a claim's runtime container gets too.
                items:
                  type: string
                nullable: true
                type: array
              size:
                default: 1
                description: How many pods to keep. A claimed pod counts only if it will be reused.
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
            - message: "spec.podToken is for pods that serve one claim: drop it, or drop reuse and claimsPerPod"
              rule: "!has(self.podToken) || !self.podToken || (!self.reuse && self.claimsPerPod == 1)"
          status:
            nullable: true
            properties:
              claimed:
                description: Pods assigned to one claim or more.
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
                description: "The pods that spec.size counts: idle and starting ones, and claimed ones that will be reused."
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
                description: How many pods the pool is to keep.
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
