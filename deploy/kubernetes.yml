# An example. It matches the Kubernetes schemas, and has never run on a cluster.
#
#   kubectl create secret generic agnosia --from-literal=AGNOSIA_ADMIN_TOKEN=... \
#     --from-literal=AGNOSIA_API_KEY=... --from-literal=AGNOSIA_DATABASE=postgresql://...
#
# It also needs the Dockerfile's gpu target in your registry, and a ReadOnlyMany volume claim named
# agnosia-models that holds the bundle.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agnosia
spec:
  strategy:
    # An old pod makes way first, so a rollout needs no spare GPU. The others go on serving.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app: agnosia}
  template:
    metadata:
      labels: {app: agnosia}
    spec:
      enableServiceLinks: false # They would set AGNOSIA_PORT to a URL.
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 130
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agnosia
          image: registry.example/agnosia:gpu
          env:
            - {name: AGNOSIA_BUNDLE, value: /models/my-model}
            - name: AGNOSIA_DATABASE # Without it, each pod would keep a threshold of its own.
              valueFrom:
                secretKeyRef: {name: agnosia, key: AGNOSIA_DATABASE}
          envFrom:
            - secretRef: {name: agnosia}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: "4", memory: 4Gi, ephemeral-storage: 16Gi}
            limits: {cpu: "4", memory: 8Gi, nvidia.com/gpu: 1}
          startupProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: 5} # Until the Service has stopped sending requests here.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: agnosia-models, readOnly: true}
        - name: tmp
          # A copy of the bundles, and uploaded samples. A pod that holds more is evicted, so
          # raise this, and the request above, before uploading larger sample sets.
          emptyDir: {sizeLimit: 16Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: agnosia
spec:
  selector: {app: agnosia}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: agnosia
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: agnosia}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    # Decoding runs on the CPU, so its use follows the load even with a GPU.
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
