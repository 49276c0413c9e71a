# The demo, and the tests that `make test` leaves out: the real autoscaler, the storm and moto.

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

.PHONY: test-storm test-moto

test-storm: ## Roll 30 nodes through spot notices and a restart of the API server, and count the requests; then halt a roll on a bad image (RUN=BadImage)
	$(call with,$(CONTROL_PLANE) dbus-daemon) \
		go test -tags integration,storm -count=1 -timeout 40m -v -parallel 1 -run '^TestStorm.*$(RUN)' ./test/integration $(TESTFLAGS)

test-moto: ## Test the AWS calls against moto (needs micromamba)
	$(call with,moto_server) go test -tags moto -count=1 -run TestMoto $(TESTFLAGS) ./internal/cloud/aws
