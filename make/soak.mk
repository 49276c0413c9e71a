WORLDS ?= 1000000
ROUNDS ?= 400
FUZZTIME ?= 10s

.PHONY: soak soak-simulation soak-churn fuzz

soak: soak-churn soak-simulation ## Churn ROUNDS x 20 pods under one agent, then simulate WORLDS faulty drains

soak-simulation:
	go test -count=1 -timeout 0 -v ./test/simulation -runs $(WORLDS)

soak-churn:
	$(call with,$(CONTROL_PLANE)) go test -tags integration -timeout 0 -run '^$$' -bench Churn -benchtime $(ROUNDS)x ./test/integration

fuzz: ## Fuzz each parser for FUZZTIME
	@grep -rHo --include='*_test.go' '^func Fuzz[A-Za-z]*' . | while IFS=': ' read -r file _ target; do \
		go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) "$$(dirname $$file)" || exit; \
	done
