"""What hints and hovers say."""

from __future__ import annotations

import re
from collections.abc import Sequence

from modelviz.cli.editor.spots import Use
from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.catalog.ops import entry
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.report import plain
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.tensor import Tensor
from modelviz.render.listings.ops import op_markdown
from modelviz.render.text.styled import printable

_IN_A_HINT, _IN_A_HOVER = 2, 6


def hint(uses: Sequence[Use]) -> str:
    """A line that runs several times may give several templates. Empty if nothing is known."""
    if all(x.dtype is None and x.rank is None for use in uses for x in use.gives):
        return ""
    results = list(dict.fromkeys(_templates(use.gives) for use in uses))
    return " | ".join([*results[:_IN_A_HINT], *["…"] * (len(results) > _IN_A_HINT)])


def hover(uses: Sequence[Use]) -> str:
    """Markdown. The user's names stand in a code block, where they are only text."""
    alike: dict[str, list[Use]] = {}
    for use in uses:
        alike.setdefault(_facts(use), []).append(use)
    parts = [
        printable(f"{same[0].id}: {same[0].kind}")
        + f" (and {len(same) - 1:,} more alike)" * (len(same) > 1)
        + facts
        for facts, same in list(alike.items())[:_IN_A_HOVER]
    ]
    if len(alike) > _IN_A_HOVER:
        parts.append(f"and {counted(len(alike) - _IN_A_HOVER, 'other')}")
    text = "\n\n".join(parts)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def reference(op: type[Op]) -> str:
    return op_markdown(entry(op))


def _facts(use: Use) -> str:
    lines = [f"takes {', '.join(map(str, use.takes))}"] * bool(use.takes) + [
        f"gives {', '.join(map(str, use.gives))}"
    ]
    if total := plain(sizes.total(each.result.parameters for each in use.nodes)):
        lines.append(counted(total, "parameter") if isinstance(total, int) else f"{total} parameters")
    if len(use.nodes) == 1:
        result = use.nodes[0].result
        for param in result.params:
            remark = (
                f", shared with {param.owner}" if param.owner else "" if param.trainable else ", not trained"
            )
            lines.append(f"  {param.name} {param.dtype}[{', '.join(map(str, param.shape))}]{remark}")
        lines += [f"unchecked: {result.unchecked}"] * bool(result.unchecked)
    return "".join(f"\n{printable(line)}" for line in lines)


def _templates(tensors: Sequence[Tensor]) -> str:
    if len(tensors) > 2 and len(set(map(str, tensors))) == 1:  # as the copies of a layer give
        return printable(f"{len(tensors)} × {tensors[0]}")
    return printable(str(tensors[0]) if len(tensors) == 1 else f"({', '.join(map(str, tensors))})")
