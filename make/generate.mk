.PHONY: generate

# $(call plugin,NAME) gives protoc the plugin that tools/protoc/go.mod pins.
plugin = --plugin=protoc-gen-$(1)="$$(go tool -C tools/protoc -n protoc-gen-$(1))" --$(1)_out=paths=source_relative:.

generate: ## Write the expander's gRPC stubs from its .proto (needs micromamba)
	$(call with,protoc) protoc $(call plugin,go) $(call plugin,go-grpc) internal/expander/server/protocol/expander.proto
