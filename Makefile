PYTHON ?= python3
UV := .tools/uv/bin/uv
VENV := .venv/.synced
REDIS := .tools/redis-server/bin/redis-server
BUF := .tools/buf/bin/buf
GRPCURL := .tools/grpcurl/bin/grpcurl
DEPLOYING := $(foreach p,docker-compose kustomize prometheus,.tools/$p/bin/$p)
POSTGRES := .tools/postgresql/bin/postgres
PROTOC := .tools/protoc/.synced

.PHONY: setup demo test quick bytecode stan lint stubs pages wheel offline bench

setup: $(REDIS) $(GRPCURL)

demo: setup
	.venv/bin/nephron demo

# Both take more of pytest's flags: make test FLAGS=--random-order.
# Sorted by their number of tests, as xdist would have them, the longest files would come last.
# Each worker has one core, so a numerical library's own threads would only spin.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 .venv/bin/pytest -n 2 --dist loadgroup --no-loadscope-reorder
test: $(REDIS) $(GRPCURL) $(DEPLOYING) $(POSTGRES) stan bytecode
	$(PYTEST) $(FLAGS)

quick: bytecode
	$(PYTEST) -m "not slow" $(FLAGS)

# Where PYTHONDONTWRITEBYTECODE is set, each process that a test starts would compile the source.
bytecode: $(VENV)
	@.venv/bin/python -m compileall -q nephron registry services plugins

stan: $(VENV)
	.venv/bin/nephron install-stan

lint: $(BUF) $(PROTOC)
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports --no-logo
	$(BUF) lint protos
	rm -rf .tools/stubs && mkdir .tools/stubs
	$(call protoc,.tools/stubs)
	diff -r -x __pycache__ -x __init__.py .tools/stubs/nephron/v1 nephron/v1
	.venv/bin/python scripts/model_pages.py | diff docs/models.md -

stubs: $(VENV) $(PROTOC)
	$(call protoc,.)

pages: $(VENV)
	.venv/bin/python scripts/model_pages.py > docs/models.md

wheel: $(UV)
	$(UV) build --wheel
	$(UV) build --wheel --out-dir dist/client clients/python

# Every wheel that an install needs, for this system and this version of Python.
offline: $(UV)
	rm -rf dist/offline
	$(UV) build --wheel --out-dir dist/offline
	$(UV) export --quiet --locked --no-dev --no-emit-project --output-file dist/offline/requirements.txt
	.tools/uv/bin/pip wheel --quiet --no-deps --wheel-dir dist/offline -r dist/offline/requirements.txt

# One part alone: make bench PARTS=serving. To try them out: make bench FLAGS=--quick.
PARTS := serving own_models interfaces commands crowding files simulation evaluation progres panel b2m phosphate
bench: $(REDIS) .tools/mlserver/.synced stan
	status=0; for part in $(PARTS); do .venv/bin/python -m benchmarks.$$part $(FLAGS) || status=1; done; \
		.venv/bin/python -m benchmarks.report && exit $$status

protoc = PATH=".venv/bin:$$PATH" .tools/protoc/bin/python -m grpc_tools.protoc \
	-I protos protos/nephron/v1/*.proto \
	--python_out=$(1) --grpc_python_out=$(1) --mypy_out=quiet:$(1) --mypy_grpc_out=quiet:$(1)

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv==0.14.0

$(VENV): pyproject.toml uv.lock | $(UV)
	$(UV) sync --locked --python .tools/uv/bin/python
	touch $@

PROGRAMS := $(REDIS) $(BUF) $(GRPCURL) $(DEPLOYING) $(POSTGRES)
# Linked into .venv so that activating it is enough to find them.
.PHONY: $(PROGRAMS)
$(PROGRAMS): $(VENV)
	@test -x $@ || .venv/bin/python scripts/install_program.py $(notdir $(@D:/bin=)) $(@D:/bin=)
	@ln -sf ../../$@ .venv/bin/

# Stubs need a grpcio and a protobuf as new as their generator, so this one sets nephron-client's
# lower bounds. It cannot share .venv's protobuf, and has no wheel for Python 3.13 or later.
$(PROTOC): Makefile | $(UV)
	$(UV) venv --quiet --clear --no-project --python '>=3.11,<3.13' $(@D)
	$(UV) pip install --quiet --python $(@D) grpcio-tools==1.64.1
	touch $@

# MLServer needs an older protobuf, so this benchmark peer has an environment of its own.
# Its scikit-learn is ours, so that it can load a model that was fitted here.
SKLEARN = $(shell .venv/bin/python -c 'import sklearn; print(sklearn.__version__)')
.tools/mlserver/.synced: $(VENV)
	$(UV) venv --clear --python .tools/uv/bin/python .tools/mlserver
	$(UV) pip install --python .tools/mlserver mlserver==1.7.1 uvloop==0.21.0 \
		mlserver-sklearn==1.7.1 scikit-learn==$(SKLEARN)
	touch $@
