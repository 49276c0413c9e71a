.DEFAULT_GOAL := help

# Debian keeps haproxy where an ordinary user's PATH does not look.
export PATH := $(PATH):/usr/sbin

# golangci-lint's cache holds absolute paths. Shared with another checkout, it reports that one's files, which no exclusion matches.
export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/.golangci-lint

# $(call with,PROGRAMS) COMMAND runs the command with those programs on PATH, and fetches the missing ones.
with = PATH="$$(go run ./tools/lab path $(1))" &&

CONTROL_PLANE = etcd kube-apiserver kube-controller-manager kube-scheduler
TEST_PARTS = helm promtool prometheus dbus-daemon
BUILD_TAGS = integration,node,jvm,autoscaler,karpenter,argo,release,storm,moto

.PHONY: help build test test-unit test-integration lint fmt clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-18s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/nodesteward, and the expander beside it
	version=$$($(RELEASE) version) && CGO_ENABLED=0 go build -trimpath -ldflags "-X main.version=$$version" -o bin/ ./cmd/...

test: test-unit test-integration ## Run the unit and the integration tests

# On several CPUs, the race detector can crash on the timers of testing/synctest (golang/go#78156). It finds races on one too.
test-unit: ## Run the unit tests with the race detector (RUN=pattern picks tests)
	$(call with,$(TEST_PARTS)) go test -race -cpu 1 -run '$(RUN)' ./...

test-integration: ## Test the real binary on a real control plane (RUN=pattern picks tests)
	$(call with,$(CONTROL_PLANE) $(TEST_PARTS) kubectl haproxy) \
		go test -tags integration -count=1 -timeout 45m -run '$(RUN)' $(TESTFLAGS) ./test/integration

lint: ## Run go vet and golangci-lint, on tests too
	go vet -tags $(BUILD_TAGS) ./...
	$(call with,golangci-lint) golangci-lint run

fmt: ## Format the code
	$(call with,golangci-lint) golangci-lint fmt

clean: ## Remove what was built
	rm -rf bin dist

include make/*.mk
