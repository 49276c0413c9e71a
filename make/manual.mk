.PHONY: reference

reference: ## Write the tables of docs/flags.md, docs/metrics.md and docs/steps.md from the code
	UPDATE_MANUAL=1 go test -count=1 -run TestManual ./cmd/nodesteward ./agent ./drain
