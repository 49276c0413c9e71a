{{- /* Refuses combinations that the schema cannot explain well. */ -}}
{{- with .Values }}
{{- $mode := include "nodesteward.lifespanMode" $ }}
{{- if and (eq $mode "enforce") (not .webhook.enabled) }}
{{- fail "lifespan.mode=enforce needs webhook.enabled=true: without the webhook no pod tolerates the taint, and nothing would schedule on older nodes" }}
{{- end }}
{{- if and .lifespan.asgProtect (not (and .lifespan.protect .webhook.enabled (ne $mode "off"))) }}
{{- fail "lifespan.asgProtect needs lifespan.protect=true, webhook.enabled=true and a lifespan.mode other than off" }}
{{- end }}
{{- if and (not .systemd.enabled) (or .systemd.beforeStopUnit (not (has .notices.shutdown (list "" "ignore")))) }}
{{- fail "systemd.beforeStopUnit and notices.shutdown need systemd.enabled=true" }}
{{- end }}
{{- if and (eq .imdsEndpoint "none") (or .asg.hook .lifespan.asgProtect .balancers.targetGroups .balancers.classic .balancers.fromASG) }}
{{- fail "asg.hook, lifespan.asgProtect and named balancers need the instance's identity, which imdsEndpoint=none does not give" }}
{{- end }}
{{- if has $.Release.Namespace (list "kube-system" "kube-node-lease") }}
{{- fail (printf "install nodesteward in a namespace of its own: its agents may write every Lease there, and %s holds the cluster's" $.Release.Namespace) }}
{{- end }}
{{- end }}
