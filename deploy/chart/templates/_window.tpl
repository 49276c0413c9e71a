{{/* Takes the text of a window, and says what the agent would find wrong with it, if anything. */}}
{{- define "nodesteward.windowFault" -}}
{{- $text := regexReplaceAll `\s*([-,])\s*` (replace "–" "-" .) "${1}" }}
{{- $text = regexReplaceAll `(?i)(\d)\s*([ap])\.?m\b\.?` $text "${1}${2}m" }}
{{- $text = regexReplaceAll `(?i)(\d?),(\d)|(\d|\d[ap]m),` $text "${1}${3} ${2}" }}
{{- $names := list }}
{{- range $day := list "sunday" "monday" "tuesday" "wednesday" "thursday" "friday" "saturday" }}
  {{- range untilStep 2 (add1 (len $day) | int) 1 }}{{ $names = append $names (trunc . $day) }}{{ end }}
{{- end }}
{{- $span := printf "(%[1]s)(-(%[1]s))?" (join "|" $names) }}
{{- $hours := false }}{{ $days := false }}{{ $zone := false }}{{ $fault := "" }}
{{- range regexFindAll `\S+` $text -1 }}
  {{- $field := trimAll "," . }}
  {{- if and (not $hours) (regexMatch `^\d` $field) }}
    {{- $hours = true }}
    {{- $fault = $fault | default (include "nodesteward.hoursFault" (lower $field)) }}
  {{- else if and (not $days) (regexMatch (printf "(?i)^%[1]s(,%[1]s)*$" $span) $field) }}
    {{- $days = true }}
  {{- else if and (not $zone) (include "nodesteward.isZone" $field) }}
    {{- $zone = true }}
  {{- else }}
    {{- $fault = $fault | default (printf "cannot read %q" $field) }}
  {{- end }}
{{- end }}
{{- if $fault }}{{ $fault }}{{ else if and (trim .) (not (or $hours $days)) }}it has neither days nor hours{{ end }}
{{- end -}}

{{- define "nodesteward.hoursFault" -}}
{{- $h24 := `([01]?\d|2[0-3])(:[0-5]\d)?` }}
{{- $h12 := `(0?[1-9]|1[0-2])(:[0-5]\d)?` }}
{{- $times := splitList "-" . }}
{{- $minutes := list }}
{{- range $times }}
  {{- $hour := regexFind `^\d+` . | atoi }}
  {{- if hasSuffix "m" . }}{{ $hour = add (mod $hour 12) (hasSuffix "pm" . | ternary 12 0) }}{{ end }}
  {{- $minutes = append $minutes (add (mul $hour 60) (regexFind `:\d+` . | trimPrefix ":" | atoi)) }}
{{- end }}
{{- $valid := regexMatch (printf `^(%[1]s-(%[1]s|24(:00)?)|%[2]s[ap]m-%[2]s[ap]m)$` $h24 $h12) . }}
{{- /* As an end, 12am is the end of the day. */}}
{{- $empty := and (eq (first $minutes) (last $minutes)) (not (regexMatch `-12(:00)?am$` .)) }}
{{- if or (not $valid) $empty }}
  {{- printf "%q is no range of hours" . }}
{{- else if and (regexMatch (printf `^%[1]s-%[1]s$` $h12) .) (gt (first $minutes) (last $minutes)) (lt (len (last $times)) 5) }}
  {{- printf "%q is ambiguous: add am and pm, or write both times in full" . }}
{{- end }}
{{- end -}}

{{/*
Not empty for a time zone. Helm takes a zone that it does not know for UTC,
and knows none on a machine without the time zone database.
*/}}
{{- define "nodesteward.isZone" -}}
{{- $known := ne (dateInZone "MST" now .) "UTC" }}
{{- $utc := regexMatch `^((?i:UTC)|(Etc/)?(UTC|UCT|Universal|Zulu))$` . }}
{{- $cannotTell := eq (dateInZone "MST" now "Europe/Berlin") "UTC" }}
{{- if and (ne . "Local") (or $known $utc $cannotTell) }}true{{ end }}
{{- end -}}
