# The editor clients. Included by the Makefile at the root.
VSCODE := editors/vscode
VSIX := $(VSCODE)/reflect-lsp.vsix
VSCODE_SOURCES := $(wildcard $(VSCODE)/src/*.ts $(VSCODE)/*.json) $(VSCODE)/README.md $(VSCODE)/.vscodeignore
SERVER_SOURCES := pyproject.toml $(shell find reflect_lsp critics -type f -not -name '*.pyc')

.PHONY: vsix chromium editor-programs screenshots

vsix: $(VSIX)

editor-programs: $(VSCODE)/node_modules/.checked $(VSIX) $(TOOLS)/code-server/.installed chromium \
	.venv/.editor-drivers

.venv/.editor-drivers: tests/editors/requirements.txt | .venv/.installed
	$(BIN)/pip install --quiet --requirement $<
	touch $@

# No dependency needs its install script: esbuild's program comes as a package of its own.
$(VSCODE)/node_modules/.installed: $(VSCODE)/package-lock.json
	cd $(VSCODE) && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
	touch $@

$(VSCODE)/node_modules/.checked: $(VSCODE)/node_modules/.installed $(VSCODE_SOURCES)
	cd $(VSCODE) && npm run check
	touch $@

# The extension carries the server as a wheel, for its Install button.
$(VSIX): $(VSCODE)/node_modules/.installed $(VSCODE_SOURCES) $(SERVER_SOURCES) | .venv/.installed
	rm -rf $(VSCODE)/server build
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir $(VSCODE)/server .
	cd $(VSCODE) && npm run package

# In a prefix of its own, because it pins Node and the libraries under that. The tests know this
# version's page.
$(TOOLS)/code-server/.installed:
	$(call from-conda-forge,code-server=4.114)
	touch $@

chromium:
	@command -v chromium >/dev/null || { apt-get update -qq && apt-get install -qq --yes --no-install-recommends chromium fonts-dejavu-core; } \
		|| { echo "The VS Code tests need chromium on PATH; install it with your package manager"; exit 1; }

screenshots: .venv/.installed-dev $(TOOLS)/programs/.installed editor-programs
	$(WITH_TOOLS) $(BIN)/pytest --quiet -m real tests/editors/screenshots.py
