# The demo, and the tests that `make test` leaves out: the real autoscalers, Argo Rollouts, the storm and moto.

.PHONY: demo timeline

demo: ## Watch nodes leave under kubectl drain and on a spot notice, on a real control plane
	@go run ./tools/lab demo

timeline: ## Run the demo and draw it as docs/timeline.svg
	@go run ./tools/lab demo --svg docs/timeline.svg

.PHONY: test-autoscaler test-karpenter test-argo

test-autoscaler: ## Test beside a cluster-autoscaler that you have built (AUTOSCALER=path; RUN=pattern)
	@test -x '$(AUTOSCALER)' || { echo 'AUTOSCALER must be the path of a cluster-autoscaler binary; see docs/testing.md'; exit 2; }
	$(call with,$(CONTROL_PLANE) $(TEST_PARTS) kubectl) go test -tags integration,autoscaler -count=1 -timeout 20m -v \
		-exec 'unshare --map-root-user --net' -run '^TestAutoscaler.*$(RUN)' ./test/integration -autoscaler='$(abspath $(AUTOSCALER))'

test-karpenter: ## Test beside a Karpenter that you have built (KARPENTER=path CRDS=folder; RUN=pattern)
	@test -x '$(KARPENTER)' -a -d '$(CRDS)' || { echo 'KARPENTER must be the path of a Karpenter binary, and CRDS the folder of its CRDs; see docs/testing.md'; exit 2; }
	$(call with,$(CONTROL_PLANE)) go test -tags integration,karpenter -count=1 -timeout 20m -v -exec 'unshare --map-root-user --net' \
		-run '^TestKarpenter/$(RUN)' ./test/integration -karpenter='$(abspath $(KARPENTER))' -karpenter-crds='$(abspath $(CRDS))'

test-argo: ## Test beside an Argo Rollouts controller that you have built (ROLLOUTS=path CRDS=folder; RUN=pattern)
	@test -x '$(ROLLOUTS)' -a -d '$(CRDS)' || { echo 'ROLLOUTS must be the path of a rollouts-controller binary, and CRDS the folder of its CRDs; see docs/testing.md'; exit 2; }
	$(call with,$(CONTROL_PLANE) kubectl) go test -tags integration,argo -count=1 -timeout 20m -v -exec 'unshare --map-root-user --net' \
		-run '^TestArgo/$(RUN)' ./test/integration -rollouts='$(abspath $(ROLLOUTS))' -rollouts-crds='$(abspath $(CRDS))'

.PHONY: test-storm test-moto

test-storm: ## Roll 30 nodes through spot notices and a restart of the API server, and count the requests; then halt a roll on a bad image (RUN=BadImage)
	$(call with,$(CONTROL_PLANE) dbus-daemon) \
		go test -tags integration,storm -count=1 -timeout 40m -v -parallel 1 -run '^TestStorm.*$(RUN)' ./test/integration $(TESTFLAGS)

test-moto: ## Test the AWS calls against moto (needs micromamba)
	$(call with,moto_server) go test -tags moto -count=1 -run TestMoto $(TESTFLAGS) ./internal/cloud/aws

.PHONY: test-release

test-release: ## Upgrade from the last release in the middle of a roll and of a surge (needs the repository's history)
	$(call with,$(CONTROL_PLANE) dbus-daemon) go test -tags integration,release -count=1 -timeout 20m -run '^TestRelease' ./test/integration
