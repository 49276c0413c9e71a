{{/* Takes an item of notices.unhealthyConditions, and says why the agent would refuse it, or nothing. */}}
{{- define "nodesteward.conditionFault" -}}
{{- $syntax := `^\s*([\w./-]{1,316})\s*=\s*(\w+)\s*:\s*(\S+)\s*$` }}
{{- $type := regexReplaceAll $syntax . "${1}" | lower }}
{{- $status := regexReplaceAll $syntax . "${2}" }}
{{- $duration := regexReplaceAll $syntax . "${3}" }}
{{- if not (regexMatch $syntax .) -}}
want TYPE=STATUS:DURATION, such as KernelDeadlock=True:10m
{{- else if not (has (lower $status) (list "true" "false" "unknown")) -}}
the status is {{ quote $status }}; want True, False or Unknown
{{- else if not (regexMatch `^(0|((\d{1,6}(\.\d*)?|\.\d+)(ms|s|m|h))+)$` $duration) -}}
the duration is {{ quote $duration }}; want one such as 10m
{{- else if and (eq $type "ready") (eq (lower $status) "unknown") -}}
a node that is Ready=Unknown is dead or cut off, and so is its agent; leave it to a central tool
{{- else if and (eq $type "ready") (eq (lower $status) "true") -}}
every healthy node is Ready=True
{{- end }}
{{- end -}}
