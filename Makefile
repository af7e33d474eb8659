SCRIPTS := .ci/run deploy/generate deploy/image deploy/images.sh deploy/install examples/demo benches/run $(wildcard tests/scripts/*)
# Cargo builds as the user, and hands the test binary to a script that has root and a cluster.
runner = --config 'target."cfg(all())".runner = "$(1)"'
IN_CLUSTER := $(call runner,tests/scripts/with-cluster)
EMPTY_CLUSTER := tests/scripts/with-cluster --empty
# These tests install cmset themselves, so each has its own target and cluster.
IMAGE_TEST := image::readme_
UPGRADE_TEST := upgrade::from_the_release
SLOW_SYNC_TEST := after_2000_pushes
SKIP_INSTALLERS := --skip $(IMAGE_TEST) --skip $(UPGRADE_TEST)
# More than there are tests that run alone, since each holds a thread while it waits in tests/cluster/support/turns.rs.
THREADS := 64

.PHONY: help build image install demo demo-shell demo-down deploy test test-local test-cluster test-image test-upgrade
.PHONY: test-histories image-size chaos bench test-package audit lint generate check-generated

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-16s %s\n", $$1, $$2}' Makefile

build: ## Build both programs, unoptimised
	@tests/scripts/tools build
	cargo build --locked

image: ## Build the images IMAGE (cmset) and IMAGE-reloader with docker, podman or buildah
	@deploy/image $(BUILD_ARGS)

install: ## Build and push IMAGE=registry/name[:tag], and install it in the current context; HELM_ARGS go to Helm
	@deploy/install $(BUILD_ARGS) -- $(HELM_ARGS)

demo: build ## Show a push, a pin, a revert and a bad commit on a throwaway cluster
	@examples/demo

demo-shell: ## Open a shell in the demo's cluster
	@examples/demo shell

demo-down: ## Remove the demo's cluster
	@examples/demo down

deploy: build ## Install the current code in the throwaway cluster of CLUSTER_DIR, starting it if need be
	@tests/scripts/deploy

test: test-local test-cluster ## Run the tests, but for the slow ones of `make chaos`

test-local: ## Run the tests that need no cluster
	@tests/scripts/tools build peers
	PATH="$$(tests/scripts/tools path)" cargo test --locked
	PATH="$$(tests/scripts/tools path)" cargo test --locked --test sync -- --ignored --skip $(SLOW_SYNC_TEST)
	cargo test --locked --lib argocd -- --ignored

test-cluster: ## Run the cluster tests; ONLY=word picks some
	@tests/scripts/tools build
	cargo test --locked --test cluster $(IN_CLUSTER) -- --ignored --test-threads $(THREADS) --skip slow:: $(SKIP_INSTALLERS) $(ONLY)

test-image: build ## Build the Dockerfile on stand-in bases, and follow the README on a throwaway cluster
	cargo test --locked --test cluster $(call runner,tests/scripts/with-stand-ins $(EMPTY_CLUSTER)) -- \
	  --ignored --nocapture $(IMAGE_TEST)

test-upgrade: ## Install the latest release from git history, and upgrade it to this code under requests
	@tests/scripts/tools build
	release=$$(tests/scripts/build-release) && CMSET_RELEASE_DIR=$$release \
	  cargo test --locked --test cluster $(call runner,$(EMPTY_CLUSTER)) -- --ignored --nocapture $(UPGRADE_TEST)

test-histories: ## Run the planner through CMSET_HISTORIES (100000) seeded histories, and a quarter as many with checks and zones
	CMSET_HISTORIES=$(or $(CMSET_HISTORIES),100000) cargo test --locked --lib every_rule_holds \
	  --config profile.dev.package.cmset.opt-level=2 --config profile.dev.package.cmset.debug-assertions=false

image-size: ## Build the images on stand-in bases for PROFILE (release), and check the size of the reloader's
	@tests/scripts/tools build
	cargo fetch --locked
	PROFILE=$(or $(PROFILE),release) tests/scripts/with-stand-ins true

chaos: ## Run the slow fault tests, and random faults for CMSET_CHAOS_MINUTES (20); ONLY=word picks some
	@tests/scripts/tools build
	$(if $(ONLY),,cargo test --locked --lib simulation:: -- --ignored)
	$(if $(ONLY),,cargo test --locked --test sync -- --ignored --nocapture $(SLOW_SYNC_TEST))
	cargo test --locked --test cluster $(IN_CLUSTER) -- --ignored --test-threads 1 --nocapture $(SKIP_INSTALLERS) $(or $(ONLY),slow::)

bench: ## Measure against the peers and at scale; GIT_SYNC=path adds git-sync, ONLY=fleet, for instance, picks parts
	@tests/scripts/tools build
	CMSET_BENCH_GIT_SYNC="$(abspath $(GIT_SYNC))" CMSET_BENCH_PARTS="$(ONLY)" \
	  cargo bench --locked --bench cmset --config 'target."cfg(all())".runner = "benches/run"'

test-package: ## Install from a git URL and from the packaged crate, and run each
	@tests/scripts/tools build
	tests/scripts/package

audit: ## Check the dependencies' advisories, licences and sources; needs cargo-deny and the internet
	cargo deny --locked check

lint: ## Run rustfmt, clippy, shellcheck, actionlint, Biome and helm lint
	@tests/scripts/tools build lint
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck --external-sources $(SCRIPTS)
	PATH="$$(tests/scripts/tools path)" actionlint .github/workflows/* examples/promotion/github.yaml examples/promotion/gitea.yaml
	PATH="$$(tests/scripts/tools path)" biome ci --error-on-warnings
	PATH="$$(tests/scripts/tools path)" helm lint --strict deploy/helm/cmset

generate: build ## Rewrite crds/, the chart's CRDs and the plain manifests
	deploy/generate

check-generated: build ## Fail if `make generate` would change anything
	deploy/generate --check
