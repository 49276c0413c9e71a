{{- /* Refuses what the agent or the webhook would exit on, where the schema cannot tell or cannot explain it well. */ -}}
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
{{- with (.reboot).sentinel }}
{{- if not $.Values.systemd.enabled }}
{{- fail "reboot.sentinel needs systemd.enabled=true" }}
{{- end }}
{{- if or (not (isAbs .)) (hasSuffix "/" .) (eq (dir .) "/") }}
{{- fail (printf "reboot.sentinel is %s; want the whole path of a file in a directory, such as /run/reboot-required" .) }}
{{- end }}
{{- end }}
{{- if and (eq .imdsEndpoint "none") (or .asg.hook .lifespan.asgProtect .balancers.targetGroups .balancers.classic .balancers.fromASG) }}
{{- fail "asg.hook, lifespan.asgProtect and named balancers need the instance's identity, which imdsEndpoint=none does not give" }}
{{- end }}
{{- range list "expiry" "unhealthy" }}
{{- if and (eq $.Values.imdsEndpoint "none") (eq (toString (get $.Values.notices .)) "replace") }}
{{- fail (printf "notices.%s=replace needs the instance's identity, which imdsEndpoint=none does not give" .) }}
{{- end }}
{{- end }}
{{- if and (eq (toString .notices.unhealthy) "reboot") (not .systemd.enabled) }}
{{- fail "notices.unhealthy=reboot needs systemd.enabled=true" }}
{{- end }}
{{- range $list := .notices.unhealthyConditions }}
{{- range $text := splitList "," $list }}
{{- with include "nodesteward.conditionFault" $text }}
{{- fail (printf "notices.unhealthyConditions has %q: %s" $text .) }}
{{- end }}
{{- end }}
{{- end }}
{{- if and .asg.hook (has .notices.asg (list "ignore" "mark" "cordon")) }}
{{- fail (printf "notices.asg is %s, so asg.hook would never be completed; want drain or retire" .notices.asg) }}
{{- end }}
{{- $hasURL := or .notify.urlSecret.name (regexMatch "(?i)notify[-_]url" (toJson (list .extraArgs .extraEnv))) }}
{{- if and (or .notify.template .notify.headers) (not $hasURL) }}
{{- fail "notify.template and notify.headers need notify.urlSecret.name" }}
{{- end }}
{{- with include "nodesteward.windowFault" (.drain.window | default "") }}
{{- fail (printf `drain.window: %s; want days, hours and a time zone, such as "Mon-Fri 09:00-17:00 Europe/Berlin"` .) }}
{{- end }}

{{- $days := dict }}
{{- range $name, $default := dict "max" 14 "maxRequest" 7 }}
{{- $text := get $.Values.lifespan $name | default $default | toString }}
{{- $hours := mul (regexFind `^\d+` $text | atoi) (hasSuffix "h" $text | ternary 1 24) }}
{{- if mod $hours 24 }}
{{- fail (printf "lifespan.%s is %s; want whole days, such as 7d or 168h" $name $text) }}
{{- end }}
{{- $_ := set $days $name (div $hours 24) }}
{{- end }}
{{- if or (lt $days.max 1) (gt $days.max 365) }}
{{- fail (printf "lifespan.max is %dd; want 1d to 365d" $days.max) }}
{{- end }}
{{- if ge $days.maxRequest $days.max }}
{{- fail (printf "lifespan.maxRequest is %dd; want less than lifespan.max, which is %dd" $days.maxRequest $days.max) }}
{{- end }}

{{- /* Each duration, and the least that it may be in milliseconds. */}}
{{- range list
  (list "notices" "maintenanceLead" 1) (list "notices" "rebalanceTTL" 1) (list "notices" "rebalanceMinAge" 0)
  (list "drain" "timeout" 1) (list "drain" "readyTimeout" 1) (list "surge" "timeout" 1) (list "startup" "timeout" 1) (list "expander" "avoidFor" 0) (list "asg" "deadline" 0) (list "balancers" "wait" 0) (list "balancers" "linger" 0)
  (list "systemd" "beforeStopTimeout" (empty .systemd.beforeStopUnit | ternary 0 1)) (list "throttling" "sampleInterval" 100) }}
{{- $text := get (get $.Values (index . 0) | default dict) (index . 1) | default "" }}
{{- $ms := 0.0 }}
{{- range regexFindAll `[\d.]+[a-z]+` $text -1 }}
{{- $ms = addf $ms (mulf (regexFind `[\d.]+` .) (get (dict "ms" 1 "s" 1e3 "m" 60e3 "h" 3600e3) (regexFind `[a-z]+` .))) }}
{{- end }}
{{- if and $text (or (lt $ms (float64 (last .))) (gt $ms (mulf 87600 3600e3))) }}
{{- fail (printf "%s.%s is %s; want %dms to 87600h" (index . 0) (index . 1) $text (last .)) }}
{{- end }}
{{- end }}

{{- if include "nodesteward.runsWebhook" $ }}
{{- $ports := list (int .webhook.port) (int .webhook.metricsPort) }}
{{- if eq (first $ports) (last $ports) }}
{{- fail "webhook.port and webhook.metricsPort must differ" }}
{{- end }}
{{- if and .webhook.hostNetwork (has 10250 $ports) }}
{{- fail "with webhook.hostNetwork, the webhook cannot have the kubelet's port 10250; set webhook.port=9443" }}
{{- end }}
{{- if and .webhook.hostNetwork (has (int .port) $ports) }}
{{- fail "with webhook.hostNetwork, the webhook's ports must differ from the agent's port" }}
{{- end }}
{{- $requirement := `\s*(!\s*[\w./-]+|[\w./-]+(\s*(==?|!=)\s*[\w.-]*|\s*[<>]\s*\d+|\s+(in|notin)\s*\([\w.,\s-]*\))?)\s*` }}
{{- if not (regexMatch (printf `^(\s*|%[1]s(,%[1]s)*)$` $requirement) (.webhook.requestNamespaces | default "")) }}
{{- fail (printf "webhook.requestNamespaces is %q; want a label selector, such as team=batch" .webhook.requestNamespaces) }}
{{- end }}
{{- end }}
{{- $namespace := include "nodesteward.namespace" $ }}
{{- if has $namespace (list "kube-system" "kube-node-lease") }}
{{- fail (printf "install nodesteward in a namespace of its own: its agents may write every Lease there, and %s holds the cluster's" $namespace) }}
{{- end }}
{{- range list "webhook" "expander" "cleanup" }}
{{- if eq (include "nodesteward.agentAccount" $) (printf "%s-%s" (include "nodesteward.fullname" $) .) }}
{{- fail (printf "serviceAccount.name is the account of the chart's %s, whose rights the agents must not have" .) }}
{{- end }}
{{- end }}

{{- /* --reuse-values keeps the tag of the last install, and an older agent exits on the flags of a newer chart. */}}
{{- $built := regexFind `^v[\d.]+-build-` (.image.tag | default "") | trimSuffix "-build-" }}
{{- $release := regexFind `^v[\d.]+` $.Chart.AppVersion }}
{{- if and $built (ne $built $release) }}
{{- fail (printf `image.tag is a build of %s, but this chart is %s; build its image, and add --set image.tag="$(make -s version)"` $built $.Chart.AppVersion) }}
{{- end }}
{{- end }}
