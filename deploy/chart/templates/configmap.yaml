{{- $text := required "set the pipeline with --set-file pipeline=FILE" .Values.pipeline }}
{{- $pipeline := fromYaml $text }}
{{- with $pipeline.Error }}
{{- fail (print "the pipeline is not valid YAML: " .) }}
{{- end }}
{{- /* A table's checkpoint must follow it from pod to pod. */}}
{{- if not (regexMatch `(?i)^((s3[an]?|az|abfss?|gs)://|\$\{)` (toString $pipeline.checkpoint)) }}
{{- fail "pods keep no files: set the pipeline's `checkpoint` to an s3://, az://, abfss:// or gs:// URL" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "deltatap.metadata" . | nindent 2 }}
data:
  {{- dict "pipeline.yaml" $text | toYaml | nindent 2 }}
