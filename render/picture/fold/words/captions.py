"""The words on one box or frame, in either style."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.ir.report import NodeReport
from modelviz.render.picture.fold.outline import Outline
from modelviz.render.picture.fold.parts import Part, shared_stem
from modelviz.render.picture.fold.runs import dilations
from modelviz.render.picture.fold.words import wording
from modelviz.render.picture.fold.words.templates import Templates
from modelviz.render.picture.fold.words.titles import contents, few_layers, is_container, letters, spoken
from modelviz.render.picture.fold.words.weights import Weights
from modelviz.render.picture.view import Frame, Options
from modelviz.render.text.styled import clipped

SMALL = 12
"""A model of fewer layers has room to spell out its sums, and the names that were generated for its layers."""


class Caption(NamedTuple):
    title: str
    details: list[str]
    brief: list[str]
    """What a compact box says beside its title."""


class Captions:
    def __init__(self, outline: Outline, options: Options) -> None:
        self._layers = outline.layers
        self._model = outline.layers.report.model
        self._hide = options.hide
        self.compact = options.style == "compact"
        self.templates = Templates(outline.layers.report, options.hide)
        self.weights = Weights(outline)

    def of_box(
        self, parts: Sequence[Part], entries: Sequence[NodeReport], frame: Part | None, has_message: bool
    ) -> Caption:
        """`parts` is one part, or a layer and those that are merged into it."""
        part = parts[0]
        title = self._title(parts, has_message)
        is_chain = len(parts) > 1 or part.is_chain
        shown = entries if is_chain else entries[:1]
        if part.kind == "bidirectional" and part.opaque:
            shown = entries[:1]
            details = [f"bidirectional {self._operation(entries[0], '')}"]
            brief = [f"bidirectional {spoken(entries[0].node.op.kind)}"]
        elif part.children and not is_chain:
            details, brief = [self._kind(part), *self._contents(part)], []
            brief = (
                [word for word in contents(part) if "other" not in word]
                if is_container(part.kind) and (part.is_stage or not part.found)
                else []
            )
            if self._leads_with_its_class(part):
                title, brief = clipped(part.kind), [part.title] * (part.copies == 1)
            elif self.compact and len(brief) == 1 and _is_one_of_many(title) and not part.label:
                title, brief = (brief[0], [title]) if part.copies == 1 else (title, brief)
            elif _is_terse(title):
                brief.append(self._kind(part))
        else:
            followers = [wording.follower(entry) for entry in shown[1:]]
            operation = self._operation(entries[0], "" if part.children else title)
            if part.children:  # a closed block is briefer than its layers would be
                followers, operation = (
                    list(map(wording.shortened, followers)),
                    operation.replace(", no bias", ""),
                )
            details = [operation, " ".join(f"→ {word}" for word in followers)]
            brief = [self._brief(entries[0], title)]
            if self.compact:
                merged = [] if part.children else list(map(wording.shortened, followers))
                is_a_code = part.is_chain and re.search(r"\d", title) and not part.label
                if (
                    is_a_code
                    and not self._model.dialect.is_native
                    and (said_as := self._brief(entries[0], ""))
                ):
                    title, *brief = said_as.split(", ")
                elif part.is_named:
                    brief = [", ".join(filter(None, (*brief, *merged)))]
                else:
                    title, brief = ", ".join([brief[0] or title, *merged]), []
        said = self.weights.of(part, parts[-1])
        if said.sharing and frame and self.weights.all_shared(frame):  # the frame has said so
            said = said._replace(sharing=[])
        if self.compact and frame and said.marks == ["frozen"] == self.weights.of(frame, frame).marks:
            said = said._replace(marks=[])
        counts = said.marks if "params" in self._hide else said.counts
        details += ["in parallel" * part.parallel, *self._dilations(part), *counts, *said.sharing]
        brief += [*self._dilations(part), *said.marks, *said.sharing]
        return Caption(_with_times(title, part), list(filter(None, details)), list(filter(None, brief)))

    def frame(self, part: Part, parent: str | None) -> Frame:
        said = self.weights.of(part, part)
        details = said.marks if self.compact or "params" in self._hide else said.counts
        ends = (
            self._layers.entries[end].result.outputs for end in (part.start + part.period - 1, part.stop - 1)
        )
        spell = self.templates.brief if self.compact else self.templates.whole
        first, last = (", ".join(map(spell, outputs)) for outputs in ends)
        order = "in parallel" if part.parallel else "each feeds the next" if part.loops else ""
        details = [
            order,
            *self._dilations(part),
            *details,
            *said.sharing,
            f"the last gives {clipped(last)}" if last != first else "",
        ]
        lines = [part.id, part.kind, counted(part.period, "layer"), *details, part.description]
        title, second = _full_title(part), self._kind(part)
        if self._leads_with_its_class(part):
            title, second = clipped(part.kind), part.title * (part.copies == 1)
        elif self.compact and not _is_terse(part.title):
            second = ""
        return Frame(
            part.id,
            parent,
            _with_times(title, part),
            " · ".join(filter(None, [second, *details])),
            part.copies,
            "\n".join(clipped(line, 300) for line in lines if line),
            part.parallel,
        )

    def _title(self, parts: Sequence[Part], has_message: bool) -> str:
        part = parts[0]
        if part.is_named and len(parts) > 1 and not part.label:
            stem = shared_stem([each.name for each in parts])
            kind = self._layers.entries[part.start].node.op.kind
            if part.title.removeprefix(stem)[1:].isalpha() and len(stem) > len(kind):
                return clipped(stem)
        spelt_out = has_message or len(self._layers.entries) < SMALL
        if (
            spelt_out
            and self._model.dialect.is_native
            and not (part.is_named or part.children or self.compact)
        ):
            return clipped(part.name)
        return _full_title(part)

    def _leads_with_its_class(self, part: Part) -> bool:
        """In a figure, `features.5` and `layers` say less than the class of the block does."""
        is_one_of_many = _is_one_of_many(part.title) or (
            part.copies > 1 and part.title.endswith(("s", "block", "layer"))
        )
        has_a_class = not (part.label or is_container(part.kind) or self._model.dialect.is_native)
        return self.compact and has_a_class and is_one_of_many

    def _kind(self, part: Part) -> str:
        is_said = letters(part.kind) in letters(_full_title(part))
        return "" if is_said or is_container(part.kind) else clipped(part.kind)

    def _contents(self, part: Part) -> list[str]:
        if part.stands_for in ("norm", "activation"):
            return []
        if is_container(part.kind) and (part.is_stage or not part.found) and (words := contents(part)):
            return words
        if part.found and part.title[0].isdigit():  # "50 layers"
            return [clipped(part.name)] if self._model.dialect.is_native else []
        few = few_layers(part, self._layers) if is_container(part.kind) and " + " not in part.title else []
        return few or [counted(part.period, "layer")]

    def _operation(self, entry: NodeReport, title: str) -> str:
        return wording.operation(entry, title, "options" not in self._hide)

    def _spread(self, entry: NodeReport) -> list[str]:
        """A convolution's groups and dilation, which its shapes don't show."""
        return re.findall(r"\d+ groups|depthwise|dilation [\d×]+", entry.node.op.describe())

    def _dilations(self, part: Part) -> list[str]:
        """What copies that differ in their dilation range over."""
        rates = (
            [] if "options" in self._hide else dilations(self._layers, part.start, part.period, part.copies)
        )
        return [f"dilation {rates[0]} to {rates[-1]}"] if rates else []

    def _brief(self, entry: NodeReport, title: str) -> str:
        """What a paper would write of a layer: its kernel, or that it is an LSTM."""
        op, outputs = entry.node.op, entry.result.outputs
        stem = letters(title).rstrip("0123456789")
        kernel = re.search(r"kernel (\d+)\b(?!×)|(\d+×[\d×]+)", op.describe())
        if kernel and "options" not in self._hide and op.family in ("weights", "pool") and outputs:
            size = kernel[2] or "×".join([kernel[1]] * max(1, (outputs[0].rank or 3) - 2))
            is_said = title != spoken(op.kind) and stem in ("conv", "maxpool", "avgpool")
            return clipped(
                ", ".join([size if is_said else f"{spoken(op.kind)} {size}", *self._spread(entry)])
            )
        if "options" not in self._hide and op.family == "weights" and (spread := self._spread(entry)):
            return clipped(", ".join(spread if title != spoken(op.kind) else [title, *spread]))
        if op.glyph and "options" not in self._hide and (numbers := wording.numbers_of(entry)):
            return f"{op.glyph} {numbers[0]}"
        telling = op.family in ("recurrent", "activation", "loss", "pool") or (op.glyph and _is_terse(title))
        kind = letters(op.kind)
        is_said = kind in stem or (len(stem) > 1 and kind.startswith(stem)) or op.kind == "Activation"
        return clipped(spoken(op.kind)) if telling and not is_said else ""


def _full_title(part: Part) -> str:
    """A block's name of a letter or two follows its class, as in `inception 3a`."""
    is_a_mark = (
        re.fullmatch("[A-Za-z0-9]{1,2}", part.title)
        and part.children
        and not (part.label or part.stands_for or part.opaque)
    )
    says_more = not is_container(part.kind) and part.kind != part.title
    return f"{clipped(part.kind)} {part.title}" if is_a_mark and says_more else part.title


def _with_times(title: str, part: Part) -> str:
    """`Stage 3 × 3` would read as a product, so there the count is in brackets."""
    if part.copies == 1:
        return title
    times = f"× {clipped(part.times) if part.times else f'{part.copies:,}'}"
    return f"{title} ({times})" if re.search(r"[ .]\d+$", title) else f"{title} {times}"


def _is_one_of_many(title: str) -> bool:
    return bool(re.search(r"[._]\d+[a-z]?$", title))


def _is_terse(title: str) -> bool:
    """Whether it says too little to stand alone even in a compact picture, as `3a` and `features.4` do."""
    return len(title) <= 3 or title.rpartition(".")[2].isdigit()
