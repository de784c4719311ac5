{{- include "llmguard.checkSetting" (dict "key" "settings" "value" .Values.settings) }}
{{- if contains "PRIVATE KEY" (toString .Values.caCertificates) }}
  {{- fail "caCertificates would put a private key in a ConfigMap. Give the certificates alone." }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "llmguard.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- toYaml .Values.settings | nindent 4 }}
  {{- with .Values.caCertificates }}
  ca.pem: {{ quote . }}
  {{- end }}
