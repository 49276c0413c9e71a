.PHONY: bench

bench: ## Measure the release binary (needs root; docs/benchmarks.md has the peers' paths, ROWS and PODS)
	@$(call with,$(CONTROL_PLANE) kubectl) go run ./tools/lab bench --nth='$(NTH)' --cadvisor='$(CADVISOR)' \
		--karpenter='$(KARPENTER)' --karpenter-crds='$(CRDS)' --autoscaler='$(AUTOSCALER)' \
		$(if $(ROWS),--rows='$(ROWS)') $(if $(PODS),--pods='$(PODS)') $(BENCHFLAGS)

.PHONY: bench-expander

bench-expander: ## Time the expander's answers, and read its memory
	$(call with,$(CONTROL_PLANE)) go test -tags integration -run '^$$' -bench Expander -benchtime 10x ./test/integration

.PHONY: bench-memory

bench-memory: ## Hold the agent's peak memory to 100 MiB among many or large pods (RUN=Start, or RUN=Surge/500-)
	$(call with,$(CONTROL_PLANE)) go test -tags integration -timeout 30m -run '^$$' -bench 'MemoryOfA$(RUN)' -benchtime 1x ./test/integration

.PHONY: bench-commands

bench-commands: ## Time every command on 300 and on 3,000 Nodes
	$(call with,$(CONTROL_PLANE)) go test -tags integration -timeout 30m -run '^$$' -bench Commands -benchtime 1x ./test/integration

.PHONY: bench-packages

bench-packages: ## Time the Go packages imds and cgroup, on a small and a large input
	go test -run '^$$' -bench . -benchmem ./imds
	go test -run '^$$' -bench . -benchmem -benchtime 12x ./internal/throttling
