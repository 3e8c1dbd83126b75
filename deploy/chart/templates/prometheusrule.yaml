{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- $labels := dict "labels" .Values.prometheusRule.labels }}
  {{- merge (include "deltatap.metadata" . | fromYaml) $labels | toYaml | nindent 2 }}
spec:
  {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
