CARGO ?= cargo
# Flags for `sluice serve`, as in: make demo SERVE='--seats 50'
SERVE ?=
# Rows and options for `testbed bench`, as in: make bench ROWS='lists gets' BENCH='--seconds 20 --paths sluice -v'
ROWS ?=
BENCH ?=
# Options for `testbed soak`, as in: make soak SOAK='--seconds 120'
SOAK ?=

TARGET = $(or $(CARGO_TARGET_DIR),target)
TESTBED = $(TARGET)/debug/testbed

.PHONY: test demo demo-cloud up bench soak manifests build

# Formatting, lints and every test.
test:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO) test --locked --workspace

# A noisy and a quiet tenant on a real kube-apiserver, through Sluice and around it.
demo: build
	@$(TESTBED) demo -- $(SERVE)

# Claims become two clusters and a database in a stand-in Google Cloud, and a Workload lands on them.
demo-cloud: build
	@$(TESTBED) demo-cloud -- $(SERVE)

# The demo's servers, kept running until Ctrl-C.
up: build
	@$(TESTBED) up -- $(SERVE)

# Direct, HAProxy and Sluice in turn, on an otherwise idle machine. BENCH=--help lists the rows.
bench:
	$(CARGO) build --locked --workspace --release
	@$(TARGET)/release/testbed bench $(ROWS) $(BENCH) -- $(SERVE)

# Ten minutes of mixed load, hang-ups, reloads and server restarts. It fails on a panic or a leak.
soak:
	$(CARGO) build --locked --workspace --release --bin sluice --bin testbed
	@$(TARGET)/release/testbed soak $(SOAK) -- $(SERVE)

# Copies the CRDs into the chart, and renders deploy/manifests from deploy/helm/examples.
# Naming the controller's tests has cargo build its binary.
manifests:
	REWRITE_MANIFESTS=1 $(CARGO) test --locked --workspace --test controller --test deploy generated_files_are_current

build:
	$(CARGO) build --locked --workspace
