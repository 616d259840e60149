apiVersion: v1
kind: Namespace
metadata:
  name: tallyard
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# Any TALLYARD_* setting may go here; a password goes in the optional Secret `tallyard-kafka`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tallyard
  namespace: tallyard
data:
  TALLYARD_BROKERS: kafka.kafka.svc:9092
  TALLYARD_PREFIX: tallyard
