# A pool for each way of sizing, all on one base. Apply it with kubectl.
apiVersion: v1
kind: PodTemplate
metadata:
  name: worker
template:
  spec:
    containers:
      - {name: main, image: "python:3.13", command: [sleep, infinity]}
---
apiVersion: simmer.dev/v1
kind: PodPool
metadata:
  name: api
spec:
  templateRef: {kind: PodTemplate, name: worker}
  size: 0
  scaling:
    auto: {warmTarget: 0.99, min: 2, max: 300}
---
apiVersion: simmer.dev/v1
kind: PodPool
metadata:
  name: builds
spec:
  templateRef: {kind: PodTemplate, name: worker}
  template:
    spec:
      containers:
        - {name: main, resources: {limits: {cpu: 4, memory: 8Gi}}}
  rollout: {maxSurge: 50%, maxUnavailable: 1}
  scaling:
    schedules:
      - {name: office, start: "0 8 * * MON-FRI", end: "0 18 * * *", timeZone: Europe/Berlin, size: 30}
      - {name: nightly, start: "30 2 * * *", duration: 45m, size: 60}
---
apiVersion: simmer.dev/v1
kind: PodPool
metadata:
  name: queue
spec:
  templateRef: {kind: PodTemplate, name: worker}
  scaling:
    hpa:
      minReplicas: 2
      maxReplicas: 40
      metrics:
        - type: External
          external: {metric: {name: queue_length}, target: {type: AverageValue, averageValue: 5}}
---
apiVersion: simmer.dev/v1
kind: PodPool
metadata:
  name: gateway
spec:
  templateRef: {kind: PodTemplate, name: worker}
  claimsPerPod: 100
  scaling:
    perNode:
      selector: {matchLabels: {kubernetes.io/os: linux}}
      besidePool: api
