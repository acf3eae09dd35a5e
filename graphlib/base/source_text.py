"""What is needed to show the lines of a model file, without the code that reads one."""

from __future__ import annotations

import json


def text_of(data: bytes) -> str:
    """A model file's text, for showing its lines."""
    return data.decode(json.detect_encoding(data), "replace")


DOCUMENTS = (".yaml", ".yml", ".json")
