apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "llmguard.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "llmguard.selector" . | nindent 6 }}
