CARGO ?= cargo
# Flags for `sluice serve`, as in: make demo SERVE='--seats 50'
SERVE ?=

TESTBED = $(or $(CARGO_TARGET_DIR),target)/debug/testbed

.PHONY: test demo up build

# Formatting, lints and every test.
test:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO) test --locked --workspace

# A noisy and a quiet tenant on a real kube-apiserver, through Sluice and around it.
demo: build
	@$(TESTBED) demo -- $(SERVE)

# The demo's servers, kept running until Ctrl-C.
up: build
	@$(TESTBED) up -- $(SERVE)

build:
	$(CARGO) build --locked --workspace
