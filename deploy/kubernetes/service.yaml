# Headless: each instance has its own metrics, so each is reached by its own name.
apiVersion: v1
kind: Service
metadata:
  name: shop
  labels:
    app.kubernetes.io/name: onceflow
    app.kubernetes.io/instance: shop
spec:
  clusterIP: None
  # An instance that is not ready is the one to look at.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: onceflow
    app.kubernetes.io/instance: shop
  ports:
    - name: admin
      port: 9464
      targetPort: admin
