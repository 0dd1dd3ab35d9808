# Overrides for the pool `jobs`: simmer claim jobs --overrides FILE
runtimeContainer:
  image: registry.example.com/team/model:7
  command: [serve]
  securityContext: {runAsUser: 1000}
  readinessProbe: {tcpSocket: {port: 9000}}
resources:
  requests: {cpu: 1500m, memory: 4Gi}
pinCpus: true
awayFrom:
  - {labels: {role: noisy}, required: true}
podSpec:
  containers:
    - name: metrics
      image: registry.example.com/team/metrics:2
      resources: {limits: {cpu: 100m, memory: 64Mi}}
      volumeMounts: [{name: cache, mountPath: /cache}]
  volumes:
    - {name: cache, emptyDir: {}}
