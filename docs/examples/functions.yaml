# Runtimes that each serve four function instances at once.
apiVersion: simmer.dev/v1
kind: PodPool
metadata:
  name: functions
spec:
  size: 3
  claimsPerPod: 4
  maxUses: 1000
  idleTimeout: 5m
  maxIdleAge: 24h
  allowLabels: [function, example.com/*]
  template:
    spec:
      containers:
        - name: runtime
          image: python:3.13
          command: [python, -m, http.server, "8080"]
