# A pod that comes back has its name and its volume. So it ends its predecessor's transaction at once, and
# need not rebuild its state.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shop
  labels:
    app.kubernetes.io/name: onceflow
    app.kubernetes.io/instance: shop
spec:
  serviceName: shop
  replicas: 2
  # No instance depends on another.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: onceflow
      app.kubernetes.io/instance: shop
  template:
    metadata:
      labels:
        app.kubernetes.io/name: onceflow
        app.kubernetes.io/instance: shop
    spec:
      # The workers get 15 s to commit and leave, and settled retries are deleted after that.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: onceflow
              app.kubernetes.io/instance: shop
      containers:
        - name: onceflow
          image: onceflow:0.2.0 # where you pushed it
          args: [run, /etc/onceflow/topology.yaml]
          env:
            - name: KAFKA_BROKERS
              value: kafka:9092
            - name: ONCEFLOW_INSTANCE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: ONCEFLOW_DATA_DIR
              value: /var/lib/onceflow
            - name: ONCEFLOW_LOG_FORMAT
              value: json
            - name: ONCEFLOW_ADMIN_TOKEN
              valueFrom:
                secretKeyRef:
                  name: shop
                  key: admin-token
          ports:
            - name: admin
              containerPort: 9464
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: topology, mountPath: /etc/onceflow, readOnly: true}
            - {name: data, mountPath: /var/lib/onceflow}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: topology
          configMap:
            name: shop
        - name: scratch
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
