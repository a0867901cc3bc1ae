PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST := $(VENV)/oldest

# Without Java 17 or later, the extra `java` brings one.
JAVA_VERSIONS = for java in $${JAVA_HOME:+"$$JAVA_HOME/bin/java"} java; do "$$java" -version; done 2>&1
JAVA_EXTRA := $(shell $(JAVA_VERSIONS) | grep -Eq 'version "(1[7-9]|[2-9][0-9])' || echo java)
INSTALLED := $(VENV)/.installed$(JAVA_EXTRA:%=-%)

comma := ,
# An earlier `pip install .` leaves Numba's cache behind, whose folders would hide the clone's.
install = $(BIN)/python -m pip install --quiet --editable \
	".$(if $(strip $(1)),[$(subst $() ,$(comma),$(strip $(1)))])" \
	&& rm -rf $(VENV)/lib/python*/site-packages/cmlmi_spark

.PHONY: demo test lint slow-test compatibility-test connect-test accuracy-test oldest-test cluster-test cluster-wheel benchmark

demo: $(INSTALLED)
	$(BIN)/cmlmi demo

test: $(INSTALLED)-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup -m 'not slow' $(ARGS)

lint: $(INSTALLED)-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python deploy/validate_manifests.py

slow-test: $(INSTALLED)-dev
	$(BIN)/python -m pytest -m slow $(ARGS)

compatibility-test: $(INSTALLED)-dev
	$(BIN)/python -m pytest tests/compatibility/test_on_spark.py $(ARGS)

connect-test: $(INSTALLED)-dev
	$(BIN)/python -m pytest tests/connect $(ARGS)

accuracy-test: $(INSTALLED)-dev
	$(BIN)/python -m pytest tests/accuracy $(ARGS)

# These start JVMs or train again, and meet nothing that differs between versions.
SAME_ON_ANY_SPARK = killed_driver or killed_jvm or the_demo_runs or only_if_better or no_promote

oldest-test: $(OLDEST)/.installed
	$(OLDEST)/bin/python -m pytest --ignore tests/deploy -m spark -k 'not ($(SAME_ON_ANY_SPARK))' $(ARGS)

cluster-test: $(INSTALLED)-dev $(OLDEST)/.installed
	CMLMI_OLDEST=$(OLDEST) $(BIN)/python -m pytest tests/cluster $(ARGS)

cluster-wheel: | $(BIN)/pip
	rm -rf build
	CMLMI_FOR_CLUSTER=1 $(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist .

benchmark: $(INSTALLED)
	$(call install,bench deep $(JAVA_EXTRA))
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: name one, as in `make demo PYTHON=python3.12`.")'
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): pyproject.toml | $(BIN)/pip
	@echo "Installing into $(VENV). The first time, this takes a few minutes."
	$(call install,spark $(JAVA_EXTRA))
	@touch $@

$(INSTALLED)-dev: pyproject.toml | $(BIN)/pip
	@echo "Installing into $(VENV), with the test tools. The first time, this takes a few minutes."
	$(call install,dev $(JAVA_EXTRA))
	@touch $@ $(INSTALLED)

# As on a cluster, its packages are there first. Installing must replace none of them.
$(OLDEST)/.installed: pyproject.toml tests/oldest.txt | $(BIN)/pip
	@$(PYTHON) -c 'import sys; sys.version_info[:2] == (3, 11) or sys.exit("The oldest versions need Python 3.11: add PYTHON=python3.11.")'
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet --no-compile --requirement tests/oldest.txt
	CMLMI_FOR_CLUSTER=1 $(OLDEST)/bin/python -m pip install --quiet --no-compile --editable ".[test]"
	$(OLDEST)/bin/python -m pip freeze > $(OLDEST)/versions.txt
	! grep == tests/oldest.txt | grep -vxFf $(OLDEST)/versions.txt
	@touch $@
