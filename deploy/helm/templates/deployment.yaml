{{- include "llmguard.checkMemory" . }}
{{- $image := required "image is required: build the Dockerfile, push it, and give its name." .Values.image }}
{{- $secret := required "existingSecret is required: name a Secret that has LLMGUARD_STORE__URL and LLMGUARD_ADMIN__TOKEN." .Values.existingSecret }}
{{- $listen := .Values.settings.listen -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "llmguard.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "llmguard.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "llmguard.selector" . | nindent 8 }}
      annotations:
        # New settings start new pods, so settings that the proxy refuses stop the rollout.
        checksum/settings: {{ include (print .Template.BasePath "/configmap.yaml") . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      # After the drain, five seconds are enough to settle the calls and send the last notices.
      terminationGracePeriodSeconds: {{ addf $listen.unready_seconds $listen.drain_seconds 5 | ceil | int }}
      automountServiceAccountToken: false
      # A Service named llmguard would add variables that begin as the proxy's settings do.
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "llmguard.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: proxy
          image: {{ quote $image }}
          args: [serve, --config, /config/config.yaml, --host, 0.0.0.0, --port, "8787"]
          ports:
            - {name: http, containerPort: 8787}
          envFrom:
            - secretRef: {name: {{ quote $secret }}}
          # Named, so that no pod starts without them: it would have a store and a token of its own.
          env:
            {{- range list "LLMGUARD_STORE__URL" "LLMGUARD_ADMIN__TOKEN" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: {name: {{ quote $secret }}, key: {{ . }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
      volumes:
        - name: config
          configMap: {name: {{ quote .Release.Name }}}
