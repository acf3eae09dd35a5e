# Both targets need only Python 3.11 or later: they make their own environment in $(VENV).
PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= test

.PHONY: demo test install

demo: install
	$(VENV)/bin/modelviz render samples/broken/float-indices.yaml -o build/bigram.svg --exit-zero
	$(VENV)/bin/modelviz render samples/gpt2.yaml -o build/gpt2.svg

test: install
	$(VENV)/bin/python -m pytest -q -n auto

# Not an editable install: that needs the links in src/modelviz, which some clones lack.
install: $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check ".[$(EXTRAS)]"

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)
