{{- $megabytes := int .Values.memoryMB }}
{{- $request := dict "memory" (printf "%dM" $megabytes) }}
{{- $limit := dict "memory" (printf "%dM" (mul 2 $megabytes)) }}
{{- $checksum := dict "checksum/pipeline" (sha256sum .Values.pipeline) }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "deltatap.metadata" . | nindent 2 }}
spec:
  serviceName: {{ include "deltatap.name" . }}
  replicas: {{ int .Values.shards }}
  # Shards do not depend on each other, so one that is not ready must not keep the next from starting.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "deltatap.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "deltatap.selector" . | fromYaml) .Values.podLabels | toJson }}
      annotations: {{ merge $checksum .Values.podAnnotations | toJson }}
    spec:
      serviceAccountName: {{ include "deltatap.name" . }}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: deltatap
          image: {{ required "build deploy/Dockerfile, push it, and set `image`" .Values.image | quote }}
          args:
            - run
            - /etc/deltatap/pipeline.yaml
            - --shard=$(SHARD)/{{ int .Values.shards }}
            - --memory={{ $megabytes }}MB
            - --listen={{ .Values.listenAddress }}:9740
            - --log-level={{ .Values.logLevel }}
            - --log-format=json
          env:
            - name: SHARD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
          envFrom:
            {{- range .Values.secrets.env }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          ports:
            - {name: http, containerPort: 9740}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # With /readyz, one broken table would stop every rolling update.
          readinessProbe:
            httpGet: {path: /readyz/any, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ mergeOverwrite (dict "requests" $request "limits" $limit) .Values.resources | toJson }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/deltatap, readOnly: true}
            - {name: spills, mountPath: /var/tmp}
      volumes:
        - name: config
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: {{ include "deltatap.name" . }}}
              {{- range .Values.secrets.files }}
              - secret: {name: {{ quote . }}}
              {{- end }}
        - name: spills
          emptyDir: {sizeLimit: {{ quote .Values.spillLimit }}}
