# The chart, the image and the release archives.

HELM ?= helm

.PHONY: manifest

manifest: ## Render deploy/nodesteward.yaml from the chart
	$(HELM) template nodesteward deploy/chart --namespace nodesteward --no-hooks --set createNamespace=true > deploy/nodesteward.yaml.tmp
	mv deploy/nodesteward.yaml.tmp deploy/nodesteward.yaml
