export CGO_ENABLED ?= 0
# As in the builds of etcd and of releases, so that all share their compiled packages.
export GOFLAGS := $(shell go env GOFLAGS) -trimpath

GOLANGCI_LINT_VERSION := v2.16.0
ACTIONLINT_VERSION := v1.7.12
# etcd has no release for windows/arm64.
PLATFORMS := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
# Code for another platform is only checked, and compiles faster without optimization.
UNOPTIMIZED := -gcflags='all=-N -l'

# $(call tool,NAME,VERSION) is NAME if that version is on PATH, and otherwise a copy that a rule below installs.
tool = $(if $(filter $(2) $(2:v%=%),$(shell $(1) --version 2>/dev/null)),$(1),bin/$(1)-$(2)/$(1))
GOLANGCI_LINT := $(call tool,golangci-lint,$(GOLANGCI_LINT_VERSION))
ACTIONLINT := $(call tool,actionlint,$(ACTIONLINT_VERSION))

.PHONY: help build test lint conformance detect coverage mutate flake bench bench-large docs timings dist

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/etcdconform
	go build -o bin/ ./runner/cmd/etcdconform

test: ## Run the Go tests and the smoke specs; ETCDCONFORM_PROFILE=conformance runs all
	ETCDCONFORM_PROFILE=$(or $(ETCDCONFORM_PROFILE),smoke) go test -timeout 30m ./...

lint: $(filter bin/%,$(GOLANGCI_LINT) $(ACTIONLINT)) ## Compile and vet each shipped platform, and lint the Go code and the workflows
	go vet ./...
	for platform in $(filter-out $(shell go env GOOS)/$(shell go env GOARCH),$(PLATFORMS)); do \
		(export GOOS=$${platform%/*} GOARCH=$${platform#*/} && go build $(UNOPTIMIZED) ./... && go vet $(UNOPTIMIZED) ./...) || exit; \
	done
	$(GOLANGCI_LINT) run
	go -C scripts/peer vet ./...
	cd scripts/peer && $(if $(filter bin/%,$(GOLANGCI_LINT)),$(CURDIR)/)$(GOLANGCI_LINT) run
	$(ACTIONLINT)

conformance: build ## Test the embedded etcd, or another with ARGS='--etcd 3.6'
	bin/etcdconform run $(ARGS)

detect: build ## Show that each listed defect is caught; ROWS=REGEX and RUNS=N narrow it
	go run ./scripts/detect -rows '$(value ROWS)' -runs $(or $(RUNS),5)

coverage: build ## List the functions of etcd's server that no spec reaches; ARGS='-h' shows the options
	go run ./scripts/coverage $(ARGS)

mutate: build ## Score the specs on faults generated in etcd's server; ARGS='-seed 2 -count 200'
	go run ./scripts/mutate $(ARGS)

flake: build ## Run the default profile ten times, or RUNS=N, over the pinned minors
	scripts/flake.sh $(RUNS)

bench: build ## Time the gate beside etcd's own e2e tests and an earlier release; ARGS='-h' shows the options
	go run ./scripts/bench $(ARGS)

bench-large: ## Time the library on large inputs
	go test -p 1 -run '^$$' -bench . -benchtime 1x -timeout 30m ./framework ./framework/history ./runner/internal/report

docs: ## Rewrite the generated tables in docs/
	go test ./runner/cmd/etcdconform -run TestDocsAreCurrent -update

timings: build ## Measure the specs again, for the scheduler and the shards
	go run ./scripts/timings

dist: ## Build release archives in dist/, for all platforms or for PLATFORMS='linux/amd64 darwin/arm64'
	scripts/dist.sh $(PLATFORMS)

bin/golangci-lint-%/golangci-lint:
	GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$*

bin/actionlint-%/actionlint:
	GOBIN="$(CURDIR)/$(@D)" go install github.com/rhysd/actionlint/cmd/actionlint@$*
