# The demo.

.PHONY: demo timeline

demo: ## Watch a node leave on a spot notice, on a real control plane
	@go run ./tools/lab demo

timeline: ## Run the demo and draw it as docs/timeline.svg
	@go run ./tools/lab demo --svg docs/timeline.svg
