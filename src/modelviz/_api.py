"""The public functions and results. They are thin: what they promise is kept apart from how it is done."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.source_text import DOCUMENTS
from modelviz.graphlib.frontends.common.given_inputs import read_inputs
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.frontends.native import Holder
from modelviz.graphlib.frontends.native.builder import Outputs, build
from modelviz.graphlib.infer import infer
from modelviz.graphlib.ir import model as core
from modelviz.graphlib.ir import report as findings
from modelviz.graphlib.load.target import load as load_target
from modelviz.graphlib.shapes.tensor import Tensor

if TYPE_CHECKING:
    import networkx

    from modelviz.render.picture.view import Direction, Format, LayoutName, Style, ThemeName


class Model(Holder):
    """The layers that lead to `outputs`: one value, a list of them, or a dict that names them.

    A shape or dtype fault doesn't raise here. `check` reports it and `draw` shows it.
    """

    def __init__(
        self,
        outputs: Outputs,
        *,
        name: str | None = None,
        framework: Literal["nx", "torch", "keras"] = "nx",
        channels: Literal["first", "last"] | None = None,
        param_dtype: str = "f32",
    ) -> None:
        self._model = build(outputs, name or "", framework, channels, param_dtype)

    @property
    def name(self) -> str:
        return self._model.name or "model"

    def __repr__(self) -> str:
        return f"<modelviz.Model {self.name}: {len(self._model.nodes):,} nodes>"

    def _repr_svg_(self) -> str | None:
        return check(self)._repr_svg_()


class Template:
    """A dtype and a shape. It prints as `f32[batch, 8]`, and equals that text."""

    def __init__(self, tensor: Tensor) -> None:
        self._text = str(tensor)
        self.dtype: str | None = tensor.dtype
        self.shape: tuple[int | str | None, ...] | None = None
        """Each size is a number, an expression of names, or None. None itself if the rank is unknown."""
        self.axes: tuple[str | None, ...] | None = None
        if tensor.shape is not None:
            self.shape = tuple(map(findings.plain, tensor.shape))
            self.axes = tuple(dim.name for dim in tensor.dims)

    def __repr__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Template | str) and self._text == str(other)

    def __hash__(self) -> int:
        return hash(self._text)


class Report:
    """What `check` found."""

    def __init__(self, report: findings.Report, request: Request | None = None) -> None:
        self._report = report
        self._request = request
        """What a model file was loaded with, so that its fixes can be proved."""
        self.ok: bool = report.ok
        """Whether it was checked, and has no error."""
        self.diagnostics: list[Diagnostic] = list(report.diagnostics)
        self.outputs: dict[str, Template] = {
            output.name: Template(output.tensor) for output in report.outputs
        }
        self.parameters: int | str | None = findings.plain(report.parameters)
        """Trainable scalars, shared ones once."""
        self.unchecked: list[str] = report.unchecked
        """The ids of the nodes that could not be judged."""

    @cached_property
    def graph(self) -> networkx.DiGraph[str]:
        """Nodes by id, each with `op`, `outputs` and `parameters`. Each edge has the `template` it carries."""
        return self._report.graph()

    def to_dict(self) -> dict[str, Any]:
        """The model's entry in the JSON report."""
        from modelviz.graphlib.corrections import with_corrections
        from modelviz.render.reports.json import model_entry

        if (request := self._request) is None:
            return model_entry(self._report)
        path = self._report.model.path
        return model_entry(
            with_corrections(
                self._report, lambda texts: infer(load_target(path, request._replace(texts=texts)))
            )
        )

    def __repr__(self) -> str:
        from modelviz.render.text.diagnostics import plain_text

        return plain_text(self._report)

    def _repr_svg_(self) -> str | None:
        return draw(self)._repr_svg_() if self._report.model.parsed else None


class Diagram:
    """What `draw` made. Jupyter shows it, and `str` gives its text in every format but PNG and PDF."""

    def __init__(self, data: bytes, format: Format) -> None:
        self.data: bytes = data
        self.format: Format = format

    def __repr__(self) -> str:
        return f"<modelviz.Diagram: {len(self.data):,} bytes of {self.format}>"

    def __str__(self) -> str:
        return repr(self) if self.format in ("png", "pdf") else self.data.decode()

    def __bytes__(self) -> bytes:
        return self.data

    def _repr_svg_(self) -> str | None:
        return str(self) if self.format == "svg" else None

    def _repr_png_(self) -> bytes | None:
        return self.data if self.format == "png" else None

    def _repr_markdown_(self) -> str | None:
        return f"```{self.format}\n{self}```" if self.format in ("mermaid", "dot") else None


class Summary:
    """What `summary` made. `str` gives the table as text, and Jupyter shows it."""

    def __init__(self, report: findings.Report, depth: int | None) -> None:
        from modelviz.render.summary import table
        from modelviz.render.summary.rows import Outline
        from modelviz.render.text.diagnostics import plain_text

        rows = Outline(report, depth).rows()
        self._findings = plain_text(report) if report.diagnostics or report.unchecked else ""
        self._text, self._html = table.text(report, rows), table.html(report, rows)

    def __repr__(self) -> str:
        return "\n".join(filter(None, (self._text, self._findings)))

    def _repr_html_(self) -> str:
        from html import escape

        return self._html + (f"\n<pre>{escape(self._findings)}</pre>" if self._findings else "")


def load(
    path: str | os.PathLike[str],
    *,
    inputs: object = None,
    vars: Mapping[str, object] | None = None,
) -> Model:
    """The model in a file. A malformed one loads too, and `check` says what is wrong with it.

    Raises `ModelvizError` if there is no such file, or `inputs` or `vars` don't fit it.
    """
    model = Model.__new__(Model)
    model._model = _load(path, inputs, vars)
    return model


def check(
    model: object,
    inputs: object = None,
    *,
    vars: Mapping[str, object] | None = None,
    causal: str | None = None,
    witness: bool = True,
) -> Report:
    """Infer every template of `model`: a `Model`, a path, a `torch.nn.Module`, a Keras model or an ONNX proto.

    `inputs` gives templates or example tensors in place of the model's own: in a dict by name, or else by
    position. A PyTorch module also takes plain values and nested batches. `vars` overrides a model file's vars.
    `causal` names an axis of the inputs along which no output may depend on a later position. With
    `witness=False`, a module is never run for real.
    """
    request = read_inputs(inputs)._replace(vars=vars or {}, causal=causal, no_witness=not witness)
    is_a_file = isinstance(model, str | os.PathLike) and os.fspath(model).lower().endswith(DOCUMENTS)
    return Report(infer(load_target(model, request)), request if is_a_file else None)


def draw(
    model: object,
    path: str | os.PathLike[str] | None = None,
    *,
    inputs: object = None,
    vars: Mapping[str, object] | None = None,
    format: Format | None = None,
    direction: Direction = "top-down",
    depth: int | None = None,
    focus: str | Sequence[str] | None = None,
    theme: ThemeName | None = None,
    unfold: bool = False,
    plumbing: bool = False,
    style: Style = "detailed",
    hide: str | Sequence[str] = (),
    only: str | None = None,
    width: int | None = None,
    layout: LayoutName = "auto",
    legend: bool = False,
    title: str | None = None,
    labels: Mapping[str, str] | None = None,
) -> Diagram:
    """Draw `model`, broken or not: a `Report`, or anything that `check` takes. With `path`, write it there.

    The format follows the extension of `path`, and is otherwise SVG. The rest are the flags of `modelviz render`.
    Raises `ModelvizError` for a file that can't be parsed, since there is nothing to draw.
    """
    from modelviz.render.picture.draw import Picture, format_for
    from modelviz.render.picture.view import Options, read_details, read_labels

    report = _report_to_show(model, inputs, vars, "draw")
    blocks = (focus,) if focus and isinstance(focus, str) else tuple(focus or ())
    options = Options(format or format_for(path), direction, depth, blocks, theme, unfold, plumbing, style)
    options = options._replace(labels=read_labels(labels or {}))
    picture = Picture(
        report,
        options._replace(
            hide=read_details(hide or ()), only=only, width=width, layout=layout, legend=legend, title=title
        ),
    )
    if path is not None:
        picture.save(path)
    return Diagram(picture.data, picture.options.format)


def summary(
    model: object,
    inputs: object = None,
    *,
    vars: Mapping[str, object] | None = None,
    depth: int | None = None,
) -> Summary:
    """The table of `modelviz summary`, and any diagnostics, for a `Report` or anything that `check` takes.

    `depth` is how many levels of blocks to open. Raises `ModelvizError` for a file that can't be parsed.
    """
    if depth is not None and (not isinstance(depth, int) or depth < 0):
        raise ModelvizError(f"depth must be a whole number that is not negative, got {depth!r}")
    return Summary(_report_to_show(model, inputs, vars, "list"), depth)


def _report_to_show(
    model: object, inputs: object, vars: Mapping[str, object] | None, verb: str
) -> findings.Report:
    from modelviz.render.text.diagnostics import plain_text

    if not isinstance(model, Report):
        report = infer(_load(model, inputs, vars))
    elif (inputs is not None and not (isinstance(inputs, Mapping) and not inputs)) or vars:
        raise ModelvizError(
            f"a report is already checked: give inputs and vars to check, or {verb} the model"
        )
    else:
        report = model._report
    if not report.model.parsed:
        raise ModelvizError(f"there is nothing to {verb}\n{plain_text(report)}")
    return report


def _load(model: object, inputs: object, vars: Mapping[str, object] | None) -> core.Model:
    return load_target(model, read_inputs(inputs)._replace(vars=vars or {}))
