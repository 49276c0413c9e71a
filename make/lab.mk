# The demo, and the real autoscaler.

.PHONY: demo timeline

demo: ## Watch a node leave on a spot notice, on a real control plane
	@go run ./tools/lab demo

timeline: ## Run the demo and draw it as docs/timeline.svg
	@go run ./tools/lab demo --svg docs/timeline.svg

.PHONY: test-autoscaler

test-autoscaler: ## Test beside a cluster-autoscaler that you have built (AUTOSCALER=path; RUN=pattern)
	@test -x '$(AUTOSCALER)' || { echo 'AUTOSCALER must be the path of a cluster-autoscaler binary; see docs/testing.md'; exit 2; }
	$(call with,$(CONTROL_PLANE) $(TEST_PARTS) kubectl) go test -tags integration,autoscaler -count=1 -timeout 20m -v \
		-exec 'unshare --map-root-user --net' -run '^TestAutoscaler.*$(RUN)' ./test/integration -autoscaler='$(abspath $(AUTOSCALER))'
