apiVersion: v1
kind: Service
metadata:
  {{- include "llmguard.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "llmguard.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8787, targetPort: http}
