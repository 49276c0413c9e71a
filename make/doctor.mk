.PHONY: bench-doctor
bench-doctor: ## Time doctor on 5,000 and 50,000 pods
	go test ./internal/command/doctor -run '^$$' -bench Examine -benchtime 3x
