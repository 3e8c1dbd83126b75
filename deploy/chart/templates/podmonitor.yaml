{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- $labels := dict "labels" .Values.podMonitor.labels }}
  {{- merge (include "deltatap.metadata" . | fromYaml) $labels | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "deltatap.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
{{- end }}
