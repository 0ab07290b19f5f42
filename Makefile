# SPDX-License-Identifier: GPL-2.0-only
BASE ?= 5.10
ARGS ?=
CONFIG ?= /boot/config-$(shell uname -r)
FORMAT ?= deb

# Runs a development tool from its virtual environment.
DEV = bin=$$(scripts/venv.sh --dev) && PYTHONPATH="$(CURDIR)/scripts" PATH="$$bin:$$PATH"

.PHONY: help bench bench-host verify test test-long release-check lint setup setup-dev
.NOTPARALLEL:

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 15
	@echo 'BASE=5.10, 6.1, 6.12 or 7.3 picks the kernel. ARGS goes to the command.'

bench: setup ## Build, boot and compare the baseline, the study's three patches and index
	@./auditperf bench --base $(BASE) $(ARGS)

bench-host: ## Package the baseline and the three patches, and plan one boot of each
	@./auditperf setup --install --with config --with $(FORMAT)
	@./auditperf package --base $(BASE) --series tuning --config '$(CONFIG)' --format $(FORMAT)
	@./auditperf campaign prepare campaign --base $(BASE) --series tuning --boots 1 --no-control $(ARGS)

verify: setup ## Check that the index series emits the same records
	@./auditperf verify --base $(BASE) --series index $(ARGS)

test: lint ## Run the linters and the tests, which build and boot kernels
	$(DEV) pytest $(ARGS)

test-long: ## Run the tests that are too slow for every commit
	@./auditperf setup --install --with all
	$(DEV) pytest -m long $(ARGS)

release-check: ## Fail if a stored result is stale, or the support table has a gap
	@./auditperf report --check --page docs/rollout.md results

lint: setup-dev ## Run the linters alone
	$(DEV) scripts/lint.sh

setup: ## Install the Debian packages that are missing
	@./auditperf setup --install

setup-dev:
	@./auditperf setup --install --dev
