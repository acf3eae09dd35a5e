"""The limits on input. Past one, the answer is a refusal that names it; docs/limits.md lists them."""

FILE_BYTES = 32 * 2**20
"""A YAML or JSON model file."""

NESTING = 64
"""Lists and maps inside each other, and blocks inside blocks."""

ALIASED_VALUES = 2_000_000
"""Values that a file's YAML aliases stand for, in all."""

NODES = 1_000_000
"""Nodes in a model once blocks and `repeat` are expanded."""

REREAD_LAYERS = 50_000
"""Layers read again because their block is used with other values for its vars."""

EXPRESSION_CHARACTERS = 500
"""A size expression as typed. One that inference grows past this becomes unknown."""

SIZE = 2**63 - 1
"""One axis, or any number in a size expression."""

RANK = 64
"""Axes in one template."""

OUTPUTS = 4096
"""Outputs of one layer, such as the parts of a `split`."""
