.PHONY: test-jvm

test-jvm: ## Test real JVMs under a real CPU quota (needs root)
	$(call with,$(CONTROL_PLANE) java javac) go test -tags integration,jvm -count=1 -timeout 15m -v -run '^TestJVM' ./test/integration
