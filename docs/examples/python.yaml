# Twenty Python servers that wait to be claimed.
apiVersion: simmer.dev/v1
kind: PodPool
metadata:
  name: python
spec:
  size: 20
  maxSize: 200
  template:
    spec:
      containers:
        - name: main
          image: python:3.13
          command: [python, -m, http.server, "8080"]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            tcpSocket: {port: 8080}
