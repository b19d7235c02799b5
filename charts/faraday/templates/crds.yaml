{{- /* As templates, the definitions are upgraded with the chart. Kept, they do not take users' objects along. */}}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "files/*.yaml" }}
{{- $definition := $.Files.Get $path | fromYaml }}
{{- $present := lookup $definition.apiVersion $definition.kind "" $definition.metadata.name }}
{{- $notes := dig "metadata" "annotations" dict $present }}
{{- $owner := printf "%s/%s" (get $notes "meta.helm.sh/release-namespace") (get $notes "meta.helm.sh/release-name") }}
{{- if or (not $present) (eq $owner (printf "%s/%s" $.Release.Namespace $.Release.Name)) }}
{{- $_ := set $definition.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- $_ := unset $definition.metadata "labels" }}
---
{{ toYaml $definition }}
{{- end }}
{{- end }}
{{- end }}
