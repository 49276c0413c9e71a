.PHONY: test-jvm

test-jvm: ## Test real JVMs under a real CPU quota (needs root and a JDK)
	$(call with,$(CONTROL_PLANE)) go test -tags integration,jvm -count=1 -timeout 15m -v -run '^TestJVM' ./test/integration
