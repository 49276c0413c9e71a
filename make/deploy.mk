# The chart, the image, the release archives, and the test on a real node.

APP_VERSION = $(shell sed -n 's/^appVersion: //p' deploy/chart/Chart.yaml)
# Empty means APP_VERSION and a hash of the code, so that other code never gets the same tag.
VERSION ?=
ARCH ?= amd64,arm64
# The builder runs here, even when GOOS or GOARCH asks for the command of another machine.
RELEASE = GOOS= GOARCH= go run ./tools/release -release '$(APP_VERSION)' -version '$(VERSION)' -arch '$(ARCH)'

.PHONY: version manifest image push dist test-node

version: ## Print the version of this checkout, which is its image's tag
	@$(RELEASE) version

manifest: ## Render deploy/nodesteward.yaml from the chart
	$(call with,helm) helm template nodesteward deploy/chart --namespace nodesteward --no-hooks --set createNamespace=true > deploy/nodesteward.yaml.tmp
	mv deploy/nodesteward.yaml.tmp deploy/nodesteward.yaml

image: ## Build the container image as an OCI archive in dist/
	$(RELEASE) image

push: ## Send the image to REPOSITORY=HOST/PATH
	$(RELEASE) -repository '$(REPOSITORY)' push

dist: ## Build the release archives and the packaged chart in dist/
	$(RELEASE) dist
	version=$$($(RELEASE) version) && $(call with,helm) \
		helm package deploy/chart --destination dist --version "$${version#v}" --app-version "$$version"

test-node: ## Install the chart on a real node in QEMU (needs root; RUN=pattern, KEEP=1, ATTACH=folder)
	$(call with,$(CONTROL_PLANE) kubelet kube-proxy kubectl helm haproxy prometheus) \
		go test -tags node -count=1 -timeout $(if $(KEEP),0,90m) -v -run 'TestNode/($(RUN))' ./test/node $(if $(KEEP),-keep) -attach='$(ATTACH)'
