.PHONY: bench-doctor
bench-doctor: ## Time doctor on 5,000 and 50,000 pods
	go test ./internal/doctor -run '^$$' -bench Examine -benchtime 3x
