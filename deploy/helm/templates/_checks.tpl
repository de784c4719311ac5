{{/* Refuse a memory limit that the proxy could pass before it refuses a body. */}}
{{- define "llmguard.checkMemory" }}
  {{- $limit := toString .Values.resources.limits.memory }}
  {{- if not (regexMatch `^\d+(\.\d+)?[MG]i$` $limit) }}
    {{- fail "resources.limits.memory must be in Mi or Gi, such as 768Mi." }}
  {{- end }}
  {{- $given := mulf (regexFind `[\d.]+` $limit) (hasSuffix "Gi" $limit | ternary 1024 1) }}
  {{- /* A body on its own is never refused for memory, and changing it takes about six copies. */}}
  {{- $listen := .Values.settings.listen }}
  {{- $needed := maxf (addf $listen.max_buffered_mb 256) (mulf $listen.max_body_mb 8) | ceil }}
  {{- if lt $given $needed }}
    {{- fail (printf "resources.limits.memory must be at least %.0fMi: 256 above settings.listen.max_buffered_mb, and 8 times max_body_mb." $needed) }}
  {{- end }}
{{- end }}

{{/* Check the setting with this `key` and `value`, and all below it. No message quotes a value. */}}
{{- define "llmguard.checkSetting" }}
  {{- if kindIs "map" .value }}
    {{- range $name, $inner := .value }}
      {{- include "llmguard.checkSetting" (dict "key" (printf "%s.%s" $.key $name) "value" $inner) }}
    {{- end }}
  {{- else if kindIs "slice" .value }}
    {{- range .value }}
      {{- include "llmguard.checkSetting" (dict "key" $.key "value" .) }}
    {{- end }}
  {{- else if not (kindIs "invalid" .value) }}
    {{- include "llmguard.checkValue" (dict "key" .key "text" (toString .value)) }}
  {{- end }}
{{- end }}

{{- define "llmguard.checkValue" }}
  {{- $secrets := list
    `upstreams\..+\.api_key`
    `clients\..+\.key`
    `admin\.tokens\..+`
    `notify\.slack\.(webhook_url|bot_token)`
    `notify\.webhook\.(url|secret)`
    `traces\.headers\..+`
  }}
  {{- $isSecret := regexMatch (printf `^settings\.(%s)$` (join "|" $secrets)) .key }}
  {{- $isVersion := regexMatch `(?i)^settings\.traces\.headers\..+-version$` .key }}
  {{- /* Below, § stands for a variable. One with a fallback stays, since that may be the secret. */}}
  {{- $text := regexReplaceAll `\$\{\w+(:-)?\}` .text "§" }}
  {{- $isHidden := and (regexMatch `§|^sha256:` $text) (not (contains "${" $text)) }}
  {{- $hasLogin := regexMatch `://[^/]*[^§/:]:?@` $text }}
  {{- $hasKey := regexMatch `(?i)(://|§).*[?&][^=&]*(key|token|secret|sig|code|pass|auth)[^=&]*=[^§&]+(&|$)` $text }}
  {{- if has .key (list "settings.listen.host" "settings.listen.port") }}
    {{- fail (printf "%s is set by the chart; leave it out." .key) }}
  {{- else if has .key (list "settings.store.url" "settings.admin.token") }}
    {{- fail (printf "%s comes from existingSecret; leave it out." .key) }}
  {{- else if hasPrefix "{" (trim .text) }}
    {{- fail (printf "%s must be nested keys, not text." .key) }}
  {{- else if or $hasLogin $hasKey (and $isSecret (not $isVersion) (not $isHidden)) }}
    {{- fail (printf "%s would put a secret in a ConfigMap. Add it to existingSecret as NAME, and write ${NAME} here." .key) }}
  {{- end }}
{{- end }}
