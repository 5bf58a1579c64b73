apiVersion: v1
kind: ConfigMap
metadata:
  name: shop
  labels:
    app.kubernetes.io/name: onceflow
    app.kubernetes.io/instance: shop
data:
  topology.yaml: |
    name: shop
    kafka:
      brokers: ${KAFKA_BROKERS}
    admin:
      listen: 0.0.0.0:9464
      token: ${ONCEFLOW_ADMIN_TOKEN}
    stages:
      paid:
        from: orders
        steps:
          - filter: value.status == "PAID"
          - require: size(value.items) > 0
          - dedupe:
              id: value.orderId
              for: 24h
        to: orders.paid
