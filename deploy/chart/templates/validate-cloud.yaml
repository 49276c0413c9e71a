{{- /* Refuses the values of one cloud on another, as the agent refuses their flags. */ -}}
{{- with .Values }}
{{- $named := get (dict "ec2" "aws" "ec2-ipv6" "aws" "azure" "azure" "gce" "gce") .imdsEndpoint }}
{{- if and $named .cloud (ne $named .cloud) }}
{{- fail (printf "cloud is %s, but imdsEndpoint=%s means %s" .cloud .imdsEndpoint $named) }}
{{- end }}
{{- $cloud := $named | default .cloud | default "aws" }}
{{- range list
  (list "asg.hook" "aws" .asg.hook)
  (list "asg.deadline" "aws" (regexMatch "[1-9]" (.asg.deadline | default "")))
  (list "lifespan.asgProtect" "aws" .lifespan.asgProtect)
  (list "balancers.targetGroups" "aws" .balancers.targetGroups)
  (list "balancers.classic" "aws" .balancers.classic)
  (list "balancers.fromASG" "aws" .balancers.fromASG)
  (list "notices.rebalance=replace" "aws" (eq (toString .notices.rebalance) "replace"))
  (list "notices.maintenance=replace" "aws" (eq (toString .notices.maintenance) "replace"))
  (list "notices.expiry=replace" "aws" (eq (toString .notices.expiry) "replace"))
  (list "notices.unhealthy=replace" "aws" (eq (toString .notices.unhealthy) "replace"))
  (list "azure.approveEvents" "azure" (.azure).approveEvents)
  (list "gce.preemptionNotice" "gce" (regexMatch "[1-9]" ((.gce).preemptionNotice | default ""))) }}
{{- if and (last .) (ne (index . 1) $cloud) }}
{{- fail (printf "%s works only on %s, and the cloud is %s" (first .) (index . 1) $cloud) }}
{{- end }}
{{- end }}
{{- if and (.azure).approveEvents (eq .imdsEndpoint "none") }}
{{- fail "azure.approveEvents needs a metadata service, which imdsEndpoint=none does not give" }}
{{- end }}
{{- end }}
