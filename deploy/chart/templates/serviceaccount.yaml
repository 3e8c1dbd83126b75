apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "deltatap.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccountAnnotations }}
automountServiceAccountToken: false
