"""Shows what one op gives, for the examples in docstrings and the op reference."""

from __future__ import annotations

from modelviz.graphlib.builder import Input, build
from modelviz.graphlib.infer import infer
from modelviz.graphlib.op import Op


def outcome(op: Op, *templates: str) -> str:
    """The op's output templates under `nx`, a line each, or its errors."""
    report = infer(build(op(*(Input(f"x{index}", template) for index, template in enumerate(templates)))))
    errors = [f"error: {found.message}" for found in report.diagnostics if found.severity == "error"]
    result = report.nodes[report.outputs[0].node].result
    named = [f"{port}: {output}" for port, output in zip(result.ports, result.outputs)]
    return "\n".join(errors or named or [str(result.outputs[0])])


def preview(op: Op, *templates: str) -> None:
    print(outcome(op, *templates))
