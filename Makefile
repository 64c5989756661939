CARGO ?= cargo
# Flags for `sluice serve`, as in: make demo SERVE='--seats 50'
SERVE ?=
# How many gateways `make up` starts.
REPLICAS ?= 1
# Rows and options for `testbed bench`, as in: make bench ROWS='lists gets' BENCH='--seconds 20 --paths sluice -v'
ROWS ?=
BENCH ?=
# Options for `testbed soak`, as in: make soak SOAK='--seconds 120'
SOAK ?=
# How long `make fuzz` spends on each property.
FUZZ_SECONDS ?= 20
# The kube-apiservers of `make test-versions`: the oldest and the newest that we support.
VERSIONS ?= 1.29.4 1.34.3
# The cargo profile of the binaries in `make dist` and `make image`.
PROFILE ?= release

TARGET = $(or $(CARGO_TARGET_DIR),target)
TESTBED = $(TARGET)/debug/testbed
BINARIES = $(TARGET)/$(PROFILE:dev=debug)
IMAGE = $(TARGET)/dist/sluice-image.tar
CACHE = $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/sluice-testbed
DENY := $(or $(shell command -v cargo-deny),$(CACHE)/cargo-deny-0.19.0/bin/cargo-deny)
BUILDAH := $(or $(shell command -v buildah),$(CACHE)/buildah-1.43.0/bin/buildah)
CONDA = $(shell command -v micromamba || command -v mamba || command -v conda)
# The last release, and where `make test-upgrade` builds it.
RELEASED = 8c6f457
RELEASED_TREE = $(abspath $(TARGET))/released-$(RELEASED)

# The cloud SDKs take longer to compile than all the rest.
WITHOUT_CONTROLLER = --workspace --exclude sluice-controller
NEED_CONTROLLER = \
	controller::with_the_charts_arguments_and_account_it_serves_a_claim_through_the_gateway \
	controller::the_server_accepts_every_cloud_example_and_a_tenant_may_apply_only_its_own \
	manifests::generated_files_are_current
# It has no port-forward over WebSocket, its informers get nowhere with watch-lists, and its CRDs cannot check a new
# object by a rule that spares stored ones. Its kubectl gives up on a WebSocket whose reader rests.
NOT_IN_1.29 = port_forward_works_over_websocket informers_that_began_with_a_watch_list \
	empty_conditions::the_crd_refuses empty_conditions::a_stored_one an_exec_over_websocket_arrives_whole

# One package at a time, so that each gets the features that `cargo install` gives it and none of its neighbours'.
build-each = $(foreach package,$(2),$(CARGO) build --locked --profile $(1) --package $(package) &&) true

.PHONY: check test test-versions test-image test-upgrade fuzz deny dist image demo demo-cloud up bench soak manifests build build-gateway

# The quick loop: formatting, lints and tests, without the cloud SDKs. The skipped tests run the controller's binary.
check:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked $(WITHOUT_CONTROLLER) --all-targets -- -D warnings
	$(CARGO) test --locked $(WITHOUT_CONTROLLER) -- --exact $(addprefix --skip ,$(NEED_CONTROLLER))

# Licences, formatting, lints and every test.
test: deny
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO) test --locked --workspace

# The tests that start servers, on each of VERSIONS.
test-versions:
	$(foreach version,$(VERSIONS),TESTBED_KUBERNETES=$(version) $(CARGO) test --locked --workspace --no-fail-fast \
		--test gateway --test control_plane --test deploy --test controller \
		-- $(if $(filter 1.29.%,$(version)),$(addprefix --skip ,$(NOT_IN_1.29))) &&) true

# Runs both programs from the image's files alone, as its user.
test-image: image
	SLUICE_IMAGE=$(abspath $(IMAGE)) $(CARGO) test --locked --workspace --test deploy -- --ignored image::

# Upgrades two replicas of the last release under load, and goes back.
test-upgrade: $(RELEASED_TREE)/target/debug/sluice
	SLUICE_RELEASED=$(RELEASED_TREE) $(CARGO) test --locked --workspace --test deploy -- --ignored --nocapture upgrade::

$(RELEASED_TREE)/target/debug/sluice:
	mkdir -p $(RELEASED_TREE)
	git archive $(RELEASED) | tar -xC $(RELEASED_TREE)
	cd $(RELEASED_TREE) && $(CARGO) build --locked --package kube-sluice --target-dir target

# New random cases for the tests of our own parsers and pumps. A failure prints the seed that repeats it.
fuzz:
	FUZZ_SECONDS=$(FUZZ_SECONDS) $(CARGO) test --locked $(WITHOUT_CONTROLLER) --lib --test conformance fuzz_

# The dependencies' licences, and that they have one TLS stack between them.
deny: $(DENY)
	$(DENY) --locked check licenses bans

# Installs these packages in the folder of the program that is being made.
conda-install = $(or $(CONDA),$(error put $(@F), micromamba, mamba or conda on PATH)) create --yes --quiet \
	--override-channels --channel conda-forge --prefix $(@:/bin/$(@F)=) $(1)

$(CACHE)/cargo-deny-%/bin/cargo-deny:
	$(call conda-install,cargo-deny=$*)

# It wants its network helper even where nothing runs.
$(CACHE)/buildah-%/bin/buildah:
	$(call conda-install,buildah=$* netavark)

# An image with both programs and no base, as an archive. It takes no container runtime.
image: $(BUILDAH)
	$(call build-each,$(PROFILE),kube-sluice sluice-controller)
	deploy/image/build.sh $(BUILDAH) $(BINARIES) $(IMAGE)

# A tarball for this machine's platform, in target/dist.
dist:
	$(call build-each,$(PROFILE),kube-sluice sluice-controller)
	@set -e; \
	version=$$($(BINARIES)/sluice --version); \
	name=sluice-$${version##* }-$$(uname -s | tr A-Z a-z)-$$(uname -m); \
	root=$(TARGET)/dist/$$name; \
	rm -rf $$root; \
	mkdir -p $$root/bin $$root/completions $$root/certs; \
	for program in sluice sluice-controller; do \
		cp $(BINARIES)/$$program $$root/bin; \
		$(BINARIES)/$$program completions bash > $$root/completions/$$program.bash; \
		$(BINARIES)/$$program completions zsh > $$root/completions/_$$program; \
		$(BINARIES)/$$program completions fish > $$root/completions/$$program.fish; \
	done; \
	cp -R LICENSE README.md config deploy docs $$root; \
	cp certs/README.md $$root/certs; \
	tar -czf $$root.tar.gz -C $(TARGET)/dist $$name; \
	rm -r $$root; \
	echo $$root.tar.gz

# A noisy and a quiet tenant on a real kube-apiserver, through Sluice and around it.
demo: build-gateway
	@$(TESTBED) demo -- $(SERVE)

# Claims become two clusters and a database in a stand-in Google Cloud, and a Workload lands on them.
demo-cloud: build
	@$(TESTBED) demo-cloud -- $(SERVE)

# The demo's servers, kept running until Ctrl-C.
up: build-gateway
	@$(TESTBED) up --replicas $(REPLICAS) -- $(SERVE)

# Direct, HAProxy and Sluice in turn, on an otherwise idle machine. BENCH=--help lists the rows.
bench:
	$(call build-each,release,kube-sluice sluice-controller sluice-testbed)
	@$(TARGET)/release/testbed bench $(ROWS) $(BENCH) -- $(SERVE)

# Ten minutes of mixed load, hang-ups, reloads and server restarts. It fails on a panic or a leak.
soak:
	$(call build-each,release,kube-sluice sluice-testbed)
	@$(TARGET)/release/testbed soak $(SOAK) -- $(SERVE)

# Copies the CRDs into the chart, and renders deploy/manifests from deploy/helm/examples.
# Naming the controller's tests has cargo build its binary.
manifests:
	REWRITE_MANIFESTS=1 $(CARGO) test --locked --workspace --test controller --test deploy generated_files_are_current

build:
	$(CARGO) build --locked --workspace

build-gateway:
	$(CARGO) build --locked $(WITHOUT_CONTROLLER)
