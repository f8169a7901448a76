PYTHON ?= python3
BIN := .venv/bin
# Programs from conda-forge, for the tests that need real ones.
TOOLS := $(CURDIR)/.tools
PROGRAMS := nvim llama.cpp bubblewrap postgresql actionlint shellcheck helix go-nocgo gopls nodejs=24
# The oldest and the newest that we claim.
PYTHONS := $(TOOLS)/python-3.11/.installed $(TOOLS)/python-3.15/.installed
CONDA ?= $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))))
# Appended, so that the Python and the compilers that conda brings along shadow nothing.
WITH_TOOLS := PATH="$(PATH):$(TOOLS)/programs/bin:$(TOOLS)/node/node_modules/.bin"

# Installs packages into the target's folder.
define from-conda-forge
@test -n "$(CONDA)" || { echo "This needs micromamba, mamba or conda to install: $(1)"; exit 1; }
$(CONDA) create --yes --quiet --prefix $(@D) --override-channels --channel conda-forge $(1)
endef

# The tests start the command hundreds of times, and each start would compile it anew.
unexport PYTHONDONTWRITEBYTECODE
# No target may spend the user's model. A coding agent as the provider would need no model's name.
export REFLECT_PROVIDER := openai

.PHONY: install demo test lint programs toolchains test-real test-slow bench clean

install: .venv/.installed

include editors/editors.mk

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

# Most of what these packages hold is never imported.
.venv/.installed-dev: PIP_FLAGS := --no-compile

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet $(PIP_FLAGS) --editable '.[$*]'
	touch $@ .venv/.installed

$(TOOLS)/programs/.installed: Makefile
	$(call from-conda-forge,$(PROGRAMS))
	touch $@

$(TOOLS)/python-%/.installed:
	$(call from-conda-forge,python=$*)
	touch $@

$(TOOLS)/node/.installed: tests/languages/package.json $(TOOLS)/programs/.installed
	mkdir -p $(@D)
	cp $< $(@D)
	cd $(@D) && PATH="$(TOOLS)/programs/bin:$$PATH" npm install --no-audit --no-fund --no-package-lock --ignore-scripts
	touch $@

# A review exits 1 when it finds something, which here is the point.
demo: install
	@REFLECT_MODEL= $(BIN)/reflect-lsp review tests/examples/shop --all --suggest; test $$? = 1
	@echo; echo "A logic bug that no analyser sees, found by running the examples:"; echo
	@shown=$$(REFLECT_MODEL= $(BIN)/reflect-lsp review tests/examples/logic --all --run --suggest); \
		code=$$?; printf '%s\n' "$$shown"; \
		test $$code = 1 && printf '%s' "$$shown" | grep -q 'checks: passed.*witness'
	@echo; echo "A change that breaks a caller in another file, run before and after:"; echo
	@shown=$$(REFLECT_MODEL= tests/examples/change/show.sh "$(CURDIR)/$(BIN)/reflect-lsp"); \
		code=$$?; printf '%s\n' "$$shown"; \
		test $$code = 1 && printf '%s' "$$shown" | grep -q 'at the base'

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	REFLECT_MODEL= $(BIN)/reflect-lsp review --all --fail-on minor reflect_lsp

test: lint
	$(BIN)/python -m compileall -q reflect_lsp
	$(BIN)/pytest --numprocesses auto --dist worksteal --quiet

# For the recipes of docs/running-other-languages.md. Where they cannot be installed, those tests say so.
TOOLCHAINS := ruby phpunit cargo maven junit4 libsurefire-java libmaven-compiler-plugin-java libmaven-resources-plugin-java
toolchains: chromium
	-@dpkg -s $(TOOLCHAINS) >/dev/null 2>&1 || { apt-get update -qq && apt-get install -qq --yes --no-install-recommends $(TOOLCHAINS); }

# All that `test-real` needs from outside PyPI.
programs: $(TOOLS)/node/.installed $(PYTHONS) $(TOOLS)/code-server/.installed $(VSCODE)/node_modules/.installed chromium

test-real: .venv/.installed-dev .venv/.installed-real programs editor-programs
	$(WITH_TOOLS) $(BIN)/pytest --quiet -m 'real and not slow' --numprocesses 2 --dist loadgroup

test-slow: .venv/.installed-dev .venv/.installed-real programs editor-programs toolchains
	$(WITH_TOOLS) $(BIN)/pytest --quiet -m slow --numprocesses 2 --dist loadgroup

bench: .venv/.installed-dev .venv/.installed-real .venv/.installed-bench $(TOOLS)/node/.installed
	$(BIN)/python -m tests.benchmarks.findings
	$(BIN)/python -m tests.benchmarks.learning
	$(BIN)/python -m tests.benchmarks.speed
	$(BIN)/python -m tests.benchmarks.with_model
	$(BIN)/python -m tests.benchmarks.runs

clean:
	rm -rf .venv .tools build dist
