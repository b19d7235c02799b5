# `make demo` and `make test` do all their own set-up. They share one debug build, which is the quick one to make.
BASE_IMAGE := debian:bookworm-slim
VENV := target/venv
# Harbor's validator needs Python 3.12.
PYTHON ?= $(shell for python in python3.13 python3.12 python3; do $$python -c '' 2>/dev/null && echo $$python && break; done)

.PHONY: demo test lint format bench generate release base-image install-local

demo:
	cargo build --locked
	@examples/demo/run target/debug/faraday

test: $(VENV)/installed
	@tests/run

lint: $(VENV)/installed
	cargo fmt --check
	cargo clippy --locked --all-targets -- --deny warnings
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy

format: $(VENV)/installed
	cargo fmt
	$(VENV)/bin/ruff format

bench: release base-image
	$(PYTHON) benches/run.py --binary target/release/faraday $(WORKLOADS)

# Rewrites the files that are made from the code: the config's JSON Schema and the CRDs.
generate:
	FARADAY_GENERATE=1 cargo test --test it committed

# Builds both images, and installs the service on the current kind or minikube cluster.
install-local: release base-image
	deploy/install-local target/release/faraday

release:
	cargo build --locked --release

# Where no registry can be reached, the base image is made from Debian's packages.
base-image:
	@docker image inspect $(BASE_IMAGE) >/dev/null 2>&1 || docker pull --quiet $(BASE_IMAGE) 2>/dev/null || tests/rig/base-image

$(VENV)/installed: $(wildcard tests/requirements/*.txt)
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet $(addprefix --requirement ,$^)
	if $(VENV)/bin/python -c 'import sys; sys.exit(sys.version_info < (3, 12))'; then \
		$(VENV)/bin/pip install --quiet --no-deps harbor==0.26.0; fi
	touch $@
