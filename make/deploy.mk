# The chart, the image, the release archives, and the test on a real node.

# The chart pulls the tag of its appVersion unless told otherwise.
VERSION ?= $(shell sed -n 's/^appVersion: //p' deploy/chart/Chart.yaml)
ARCH ?= amd64,arm64
RELEASE = go run ./tools/release -version '$(VERSION)' -arch '$(ARCH)'

.PHONY: manifest image push dist test-node

manifest: ## Render deploy/nodesteward.yaml from the chart
	$(call with,helm) helm template nodesteward deploy/chart --namespace nodesteward --no-hooks --set createNamespace=true > deploy/nodesteward.yaml.tmp
	mv deploy/nodesteward.yaml.tmp deploy/nodesteward.yaml

image: ## Build the container image as an OCI archive in dist/
	$(RELEASE) image

push: ## Send the image to REPOSITORY=HOST/PATH
	$(RELEASE) -repository '$(REPOSITORY)' push

dist: ## Build the release archives and the packaged chart in dist/
	$(RELEASE) dist
	$(call with,helm) helm package deploy/chart --destination dist --version '$(VERSION:v%=%)' --app-version '$(VERSION)'

test-node: ## Install the chart on a real node in QEMU (needs root; RUN=pattern, KEEP=1, ATTACH=folder)
	$(call with,$(CONTROL_PLANE) kubelet kube-proxy helm haproxy prometheus) \
		go test -tags node -count=1 -timeout $(if $(KEEP),0,90m) -v -run 'TestNode/($(RUN))' ./test/node $(if $(KEEP),-keep) -attach='$(ATTACH)'
