.PHONY: test-jvm test-advice

test-jvm: ## Test real JVMs under a real CPU quota (needs root)
	$(call with,$(CONTROL_PLANE) java javac) go test -tags integration,jvm -count=1 -timeout 15m -v -run '^TestJVM' ./test/integration

test-advice: ## Apply top's advice to real loads until they are no longer throttled (needs root and two idle cores)
	$(call with,$(CONTROL_PLANE) kubectl java javac) go test -tags integration,jvm -count=1 -timeout 15m -v -run '^TestAdvice' ./test/integration
