apiVersion: v1
kind: Service
metadata:
  {{- include "deltatap.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  # A pod that is not ready is the one whose metrics and status page are wanted.
  publishNotReadyAddresses: true
  selector:
    {{- include "deltatap.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 9740, targetPort: http}
