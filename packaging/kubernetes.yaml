# Replicas of `tandem serve`, each with one GPU. This has not run on a cluster.
#
# It expects an image whose entry point is `tandem`, a volume claim named "models" that holds
# model.gguf, and: kubectl create secret generic tandem --from-file=keys=keys.txt
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tandem
spec:
  replicas: 2
  selector:
    matchLabels: {app: tandem}
  template:
    metadata:
      labels: {app: tandem}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8080"}
    spec:
      terminationGracePeriodSeconds: 90 # the pause before SIGTERM, and --drain-timeout
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tandem
          image: tandem:0.1.0
          args: [serve, /models/model.gguf, --host, 0.0.0.0, --api-key-file, /secrets/keys]
          env:
            - {name: XDG_CACHE_HOME, value: /cache}
          ports:
            - {name: http, containerPort: 8080}
          resources:
            # The host's KV pool and the workers size themselves from these.
            limits: {nvidia.com/gpu: 1, cpu: 8, memory: 32Gi}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
          livenessProbe: # restarts it after a lost device
            httpGet: {path: /health, port: http}
            periodSeconds: 5
          lifecycle:
            preStop: # until the Service has stopped sending requests
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: cache, mountPath: /cache}
      volumes:
        - {name: models, persistentVolumeClaim: {claimName: models, readOnly: true}}
        - {name: secrets, secret: {secretName: tandem}}
        - {name: cache, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: tandem
spec:
  selector: {app: tandem}
  sessionAffinity: ClientIP
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tandem
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: tandem}
