# The targets need only Python 3.11 or later: they make their own environment in $(VENV).
PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= test

.PHONY: demo test docs bench vsix install

demo: install
	$(VENV)/bin/modelviz render samples/broken/float-indices.yaml -o build/bigram.svg --exit-zero
	$(VENV)/bin/modelviz render samples/gpt2.yaml -o build/gpt2.svg

test: install
	$(VENV)/bin/python -m pytest -q -n auto

# Writes the generated pages and pictures. Some of their examples need these extras.
docs: EXTRAS = test,transformers,onnx
docs: install
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check flax
	$(VENV)/bin/modelviz ops --format markdown > docs/ops.md
	MODELVIZ_UPDATE=1 $(VENV)/bin/python -m pytest -q tests/reports/test_codes.py tests/diff/test_diff.py::test_the_example_in_the_docs
	$(VENV)/bin/modelviz embed README.md docs/gallery.md

# Needs Linux and the system's Graphviz, which the peers draw with.
bench: EXTRAS = editor,docs
bench: install
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check -r benchmarks/requirements.txt
	$(VENV)/bin/python benchmarks/run.py $(BENCH)

# The VS Code extension. Needs Node.js 20 or later.
vsix:
	mkdir -p build
	cp LICENSE editors/vscode/
	cd editors/vscode && npm install --no-package-lock --no-audit --no-fund --silent && npm run --silent package

# Not an editable install: that needs the links in src/modelviz, which some clones lack.
install: $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check ".[$(EXTRAS)]"

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)
