apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: shop
  labels:
    app.kubernetes.io/name: onceflow
    app.kubernetes.io/instance: shop
spec:
  maxUnavailable: 1
  # While Kafka is away no instance is ready, and that must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: onceflow
      app.kubernetes.io/instance: shop
