# The demo.

.PHONY: demo timeline

demo: ## Watch a node leave on a spot notice, on a real control plane
	@go run ./cmd/lab demo

timeline: ## Run the demo and draw it as docs/timeline.svg
	@go run ./cmd/lab demo --svg docs/timeline.svg
