# Sandboxes that a claim may have resized or built to order.
apiVersion: simmer.dev/v1
kind: PodPool
metadata:
  name: jobs
spec:
  size: 3
  podToken: true
  keepFailedFor: 10m
  allowOverrides: [image, command, args, env, resources, pinCpus, affinity, sidecars, volumes, runtimeContainer]
  overrideLimits:
    imagePrefixes: [python, registry.example.com/team/]
    maxResources: {cpu: 8, memory: 16Gi, nvidia.com/gpu: 0}
  resizeInPlace: true
  sharedEnv: [NODE_IP]
  template:
    spec:
      containers:
        - name: main
          image: python:3.13
          command: [sleep, infinity]
          env:
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          resources:
            limits: {cpu: 500m, memory: 512Mi}
          volumeMounts:
            - {name: claim, mountPath: /etc/claim}
      volumes:
        - name: claim
          downwardAPI:
            items:
              - {path: labels, fieldRef: {fieldPath: metadata.labels}}
              - {path: annotations, fieldRef: {fieldPath: metadata.annotations}}
