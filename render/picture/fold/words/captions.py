"""The words on one box or frame, in either style."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.ir.report import NodeReport
from modelviz.render.picture.fold.outline import Outline
from modelviz.render.picture.fold.parts import ATTENTIONS, Part, shared_stem
from modelviz.render.picture.fold.runs import dilations
from modelviz.render.picture.fold.words import wording
from modelviz.render.picture.fold.words.insides import Insides
from modelviz.render.picture.fold.words.names import is_telling
from modelviz.render.picture.fold.words.operations import window_of
from modelviz.render.picture.fold.words.readers import Readers, with_count
from modelviz.render.picture.fold.words.resampling import (
    halves_the_grid,
    is_a_level,
    is_a_row_with_resampling,
)
from modelviz.render.picture.fold.words.templates import Templates
from modelviz.render.picture.fold.words.titles import (
    contents,
    few_layers,
    is_container,
    kind_of,
    letters,
    size_in_words,
    spoken,
)
from modelviz.render.picture.fold.words.weights import Weights
from modelviz.render.picture.view import Frame, Options
from modelviz.render.text.styled import clipped

SMALL = 12
"""A model of fewer layers has room to spell out its sums, and the names that were generated for its layers."""

_WRAPPER = lazy_pattern("(Conv b|B)lock|Branches|Residual|Pre norm|.*[Ss]ublayer.*|(Up|Down) ?samples?")
"""The title of a block that only puts a norm or a residual sum around another, or only resamples."""

_A_TOWER = lazy_pattern(r"\w+ (model|encoder|tower)")


class Caption(NamedTuple):
    title: str
    details: list[str]
    brief: list[str]
    """What a compact box says beside its title."""
    copies: int = 1
    """How many of what the title names it stands for."""
    summary: str = ""
    """The first words of `brief`, which an inset would make needless."""


class Captions:
    def __init__(self, outline: Outline, options: Options) -> None:
        self._layers = outline.layers
        self._model = outline.layers.report.model
        self._hide = options.hide
        self.compact = options.style == "compact"
        self.templates = Templates(outline.layers.report, options.hide)
        self.weights = Weights(outline)
        self.readers = Readers(outline.layers, "options" not in options.hide)
        self.insides = Insides(outline.layers, self.readers, "options" not in options.hide)
        self._root = outline.root
        self.is_a_figure = self.compact and not self._model.dialect.is_native
        """It is all in a reader's words. An author's own model file has those already."""

    def of_box(
        self, parts: Sequence[Part], entries: Sequence[NodeReport], frame: Part | None, has_message: bool
    ) -> Caption:
        """`parts` is one part, or a layer and those that are merged into it. The title has no count yet."""
        part = parts[0]
        caption = self._in_full(parts, entries, frame, has_message)
        if not self.is_a_figure:
            return caption
        title, notes, copies = self.readers.of(parts)
        held = self.named_in(part)
        rows = [with_count(kind, count) for kind, count in held.items() if kind.lower() not in title.lower()]
        if len(held) == 2 and next(iter(held.values())) == 1 and max(held.values()) > 8:  # a stem is no news
            rows = [with_count(*held.most_common(1)[0])]
        is_a_stage = (
            part.children
            and not (part.stands_for or part.role)
            and (part.is_stage or not is_telling(part.name))
            and not re.match("att|conv_", part.name)
        )
        rows += self.insides.depthwise(part) if is_a_stage and self._kernels_vary else []
        told = self.readers.structures.windows(part) or self.insides.few_layers(part)
        told = [] if self.readers.structures.is_a_pooling_path(part) else told
        rows += [word for word in told if word.lower() != title.lower() and set(word.split(", ")) != {title}]
        rows += (word for word in self._variant(part) if not (told and re.search("convs|kernel", word)))
        classes = (child.children and self.readers.class_of(child) in held for child in part.children)
        if title == "Stage" and len(held) == 1 and all(classes):
            ((title, copies),), rows = held.items(), rows[1:]
        if rows[-1:] and title == "Upsample" and "× upsample, " in rows[-1]:
            title = rows.pop()
        rows += ["halves the grid"] * (not held and halves_the_grid(part, self._layers))
        marks = self.weights.briefly(part, parts[-1])
        marks = [mark for mark in marks if not (frame and mark in self.weights.briefly(frame, frame))]
        if part.copies == 1 and frame and dilations(self._layers, frame):  # the frame has said how it varies
            notes = [note for note in notes if not note.startswith("dilation")]
            if any(window_of(self._layers.entries[n]).dilation for n in frame.copies_of(part.start)):
                title = re.sub(r"^(\d\S+ )(?=.*conv$)", r"\1dilated ", title)
        is_silent = part.children and copies == 1 and not (part.stands_for or part.role or held or any(rows))
        is_silent = is_silent and not (self.readers.structures.one_layer(part) or self.insides.steps(part))
        summary = [word for word in self.insides.summary(part) if word != title] if is_silent else []
        if plain := self.insides.plain_layers(part) * (copies == 1 and not (held or told)):
            summary = [plain]
        if (
            part.found
            and copies == part.copies > 1
            and not part.stands_for
            and len(self.readers.held(part)) > 2
        ):
            summary = self.insides.summary(part)
        only_varies = copies == 1 and rows == self._variant(part) != [] and not (part.role or held)
        summary = ((is_silent or only_varies) and self.insides.main_steps(part)) or summary
        rows += self.insides.notable_steps(part)
        rows += ["in parallel"] * (part.parallel and bool(part.children))
        brief = [*self.insides.leading_norm(part), *notes, *rows, *self._of_copies(part), *marks]
        needless = " · ".join(summary or (told if told and told == self.insides.steps(part) else ()))
        return Caption(title, caption.details, [*summary, *filter(None, brief)], copies, needless)

    def _in_full(
        self, parts: Sequence[Part], entries: Sequence[NodeReport], frame: Part | None, has_message: bool
    ) -> Caption:
        part = parts[0]
        title, copies = self._title(parts, has_message), part.copies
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
                title, notes, copies = self.readers.block(part)
                second = "" if part.found or not part.is_named or part.title == "layers" else part.title
                details = [
                    second,
                    *self._variant(part),
                    *(notes if part.role in ATTENTIONS else ()),
                    *(each for each in self._contents(part) if not (is_container(part.kind) and copies > 1)),
                ]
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
            if self._leads_with_its_class(part):
                kind = self.readers.of(parts).title.partition(",")[0]
                named = [title] * (part.is_named and not part.found)
                title, operation = (
                    kind,
                    " · ".join(
                        filter(None, [*named, self._operation(entries[0], spoken(entries[0].node.op.kind))])
                    ),
                )
            details = [operation, " ".join(f"→ {word}" for word in followers)]
            brief = [self._brief(entries[0], title)]
            if self.compact:
                merged = [] if part.children else list(map(wording.shortened, followers))
                if part.is_named:
                    brief = [", ".join(filter(None, (*brief, *merged)))]
                else:
                    title, brief = ", ".join([brief[0] or title, *merged]), []
        said = self.weights.of(part, parts[-1])
        if said.sharing and frame and self.weights.all_shared(frame):  # the frame has said so
            said = said._replace(sharing=[])
        if self.compact and frame and said.marks == ["frozen"] == self.weights.of(frame, frame).marks:
            said = said._replace(marks=[])
        if self._layers.kind(part.start) in ("sub", "rsub") and not (
            part.children or self._model.dialect.is_native
        ):
            details += ["with a constant"] * self._layers.has_a_constant_operand(part.start)
        counts = said.marks if "params" in self._hide else said.counts
        details += ["in parallel" * part.parallel, *self._of_copies(part), *counts, *said.sharing]
        if copies > part.copies > 1:  # the title counts the blocks inside each copy
            details = [re.sub(" each$", f" for each {copies // part.copies:,}", word) for word in details]
        brief += [*self._dilations(part), *said.marks, *said.sharing]
        return Caption(title, list(filter(None, details)), list(filter(None, brief)), copies)

    def frame(self, part: Part, parent: str | None, times: str | None) -> Frame:
        said = self.weights.of(part, part)
        details = said.marks if self.compact or "params" in self._hide else said.counts
        ends = (
            self._layers.entries[end].result.outputs for end in (part.start + part.period - 1, part.stop - 1)
        )
        spell = self.templates.brief if self.compact else self.templates.whole
        first, last = (", ".join(map(spell, outputs)) for outputs in ends)
        details = [
            "in parallel" * part.parallel,
            *self._of_copies(part),
            "the first is drawn" * bool(part.lengths),
            *details,
            *said.sharing,
            f"the last gives {clipped(last)}" if last != first else "",
        ]
        lines = [part.id, part.kind, counted(part.period, "layer"), *details, part.description]
        title, second = _full_title(part), self._kind(part)
        copies = 1 if part.is_called_again else part.copies
        if self.is_a_figure:
            title, notes, counted_copies = self.readers.block(part)
            title = title if counted_copies == copies else "Stage"
            if part.is_called_again and (part.found or title == "Stage"):
                title, notes = "Shared layers", []
            notes = [note for note in notes if not note.endswith(" heads")]  # a box inside it has them
            title = "Repeat" if (title in ("Stage", "Blocks") or ", " in title) and copies > 1 else title
            second = " · ".join(filter(None, notes))
            details = [
                "in parallel" * part.parallel,
                *self._of_copies(part),
                *self.weights.briefly(part, part),
                f"the last gives {clipped(last)}" * (last != first and not part.is_called_again),
            ]
        elif self._leads_with_its_class(part) and not part.is_chain:
            title, _, counted_copies = self.readers.block(part)
            title = title if counted_copies == copies else "Stage"
            second = part.title * (part.is_named and not part.found)
        elif self.compact and not _is_terse(part.title):
            second = ""
        return Frame(
            part.id,
            parent,
            with_times(title, part, copies, times),
            " · ".join(filter(None, [second, *details])),
            part.copies,
            "\n".join(clipped(line, 300) for line in lines if line),
            part.parallel,
        )

    def _variant(self, part: Part) -> list[str]:
        return (
            self._variants(part)
            if part.children and not part.stands_for and "options" not in self._hide
            else []
        )

    @cached_property
    def _variants(self) -> Callable[[Part], list[str]]:
        from modelviz.render.picture.fold.words.variants import Variants

        return Variants(self._root, self._layers).of

    @cached_property
    def _kernels_vary(self) -> bool:
        """Whether its depthwise convolutions have several kernels, so that each stage has to give its own."""
        windows = map(window_of, self._layers.entries)
        kernels = {window.kernel for window in windows if window.is_depthwise}
        return len(kernels) > len({kernel.count("×") for kernel in kernels})

    def listed(self, part: Part) -> Counter[str]:
        """The blocks that its closed box names."""
        return Counter() if self._model.dialect.is_native else self.readers.listed(part)

    def named_in(self, part: Part) -> Counter[str]:
        """The blocks that it lists. A stage with only a few names them too, if another of its class does."""
        if held := self.listed(part):
            return held
        held = self.readers.held(part) if part.copies == 1 and part.kind in self._listing else Counter()
        return held if held.keys() <= self._listing.get(part.kind, set()) else Counter()

    @cached_property
    def _listing(self) -> dict[str, set[str]]:
        """For each class of stage, the blocks that its boxes name."""
        stages = (part for part in self._root.walk() if part.children and not is_container(part.kind))
        return {part.kind: set(held) for part in stages if (held := self.listed(part))}

    def is_nameless(self, part: Part) -> bool:
        """Whether it can only be called after what it holds, so that a frame around that would add nothing."""
        if not part.children or part.copies > 1 or part.opaque:
            return False
        title, _, count = self.readers.block(part)
        is_a_holder = is_container(part.kind) and (
            title in self.readers.held(part) or ", " in title or "_" in title
        )
        is_a_stage = self.is_clearer_open(part) and not _A_TOWER.fullmatch(title)
        is_a_wrapper = bool(_WRAPPER.fullmatch(title)) or is_a_stage
        is_a_wrapper = is_a_wrapper or self.readers.structures.is_a_pooling_head(part)
        is_a_wrapper = (
            is_a_wrapper or bool(self.readers.structures.only_a_pool(part)) or is_called_a_layer(title)
        )
        is_a_wrapper = is_a_wrapper or (
            not is_telling(title) and part.period < 8 and bool(self.insides.steps(part))
        )
        return count > 1 or is_a_holder or is_a_wrapper or self.readers.structures.is_a_pooling_path(part)

    def is_clearer_open(self, part: Part) -> bool:
        """The stages of one class are all drawn in the same way."""
        if not self.is_a_figure or part.copies > 1:
            return False
        is_a_row = part.kind in self._open_stages and not is_a_level(part, self._layers)
        return is_a_row or self._is_a_plain_row(part)

    @cached_property
    def _open_stages(self) -> set[str]:
        stages = (part for part in self._root.walk() if "stage" in part.kind.lower() and part.copies == 1)
        return {part.kind for part in stages if self._is_a_plain_row(part)}

    def _is_a_plain_row(self, part: Part) -> bool:
        """Whether it is only blocks of two classes, or a row of blocks with a step that resamples."""
        is_a_pair = len(part.children) == len(self.listed(part)) == 2
        is_a_pair = is_a_pair and self.readers.block(part).title in ("Stage", "Block")
        is_unnamed = not (part.label or is_telling(part.name) or is_a_level(part, self._layers))
        return (is_a_pair and is_unnamed) or is_a_row_with_resampling(part, self._layers)

    def kind(self, block: Part) -> str:
        """What an inset of it is called."""
        if self._model.dialect.is_native:
            return block.label or kind_of(block)
        return block.label or self.readers.class_of(block)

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
        """`features.5` and `layers` say less than the kind of thing does, and so does any name for attention."""
        if part.label or self._model.dialect.is_native:
            return False
        if part.role in ATTENTIONS or (part.is_stage and part.title.startswith("stage ")):
            return True
        is_numbered = bool(re.search(r"\.\d+$", part.title))
        if not part.children or part.is_chain:
            return is_numbered or (part.is_chain and not (part.is_named and is_telling(part.title)))
        is_a_row = part.copies > 1 and bool(re.search(r"(s|block|layer|\d)$", part.title))
        if is_container(part.kind):
            return is_numbered or (not part.is_named and bool(re.search(r"^[\d,]+ layers| \+ ", part.title)))
        return is_a_row or _is_one_of_many(part.title) or not part.is_named

    def _of_copies(self, part: Part) -> list[str]:
        calls = "called twice" if part.copies == 2 else f"called {part.copies:,} times"
        if self.is_a_figure:
            inputs = "both inputs" if part.copies == 2 else f"{part.copies:,} inputs"
            calls = f"{'for' if part.found else 'shared by'} {inputs}"
        return [calls] if part.is_called_again else self._dilations(part)

    def _kind(self, part: Part) -> str:
        is_said = letters(part.kind) in letters(_full_title(part))
        return "" if is_said or is_container(part.kind) else clipped(part.kind)

    def _contents(self, part: Part) -> list[str]:
        if part.stands_for in ("norm", "activation") or part.role in ATTENTIONS:
            return []
        if held := self.listed(part):
            return [with_count(kind, count) for kind, count in held.items()]
        if is_container(part.kind) and (part.is_stage or not part.found) and (words := contents(part)):
            return words
        if part.found and part.title[0].isdigit():  # "50 layers"
            return [clipped(part.name)] if self._model.dialect.is_native else []
        few = few_layers(part, self._layers) if is_container(part.kind) and " + " not in part.title else []
        each = " each" * (part.copies > 1 and not part.is_called_again and not self._model.dialect.is_native)
        each = " in the first" if len(set(part.lengths)) > 1 else each
        return few or [size_in_words(part, self._layers) + each]

    def _operation(self, entry: NodeReport, title: str) -> str:
        return wording.operation(entry, title, "options" not in self._hide)

    def _spread(self, entry: NodeReport) -> list[str]:
        """A convolution's groups and dilation, which its shapes don't show."""
        return re.findall(r"\d+ groups|depthwise|dilation [\d×]+", entry.node.op.describe())

    def _dilations(self, part: Part) -> list[str]:
        """What copies that differ in their dilation range over."""
        rates = [] if "options" in self._hide else dilations(self._layers, part)
        if self.is_a_figure and len(rates) == part.copies == 3:
            return [f"dilation {', '.join(map(str, rates))}"]
        return [f"dilation {min(rates)} to {max(rates)}"] if rates else []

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


def is_called_a_layer(title: str) -> bool:
    """
    >>> is_called_a_layer("3×3 depthwise conv"), is_called_a_layer("Separable conv")
    (True, False)
    """
    return bool(re.fullmatch(r"\d\S+( \w+)? conv|Conv", title))


def with_times(title: str, part: Part, copies: int, times: str | None) -> str:
    """`times` stands in for the number. `Stage 3 × 3` would read as a product, so there it is in brackets."""
    if copies == 1 or part.is_called_again:
        return title
    times = f"× {clipped(times or part.times or f'{copies:,}')}"
    return f"{title} ({times})" if re.search(r"[ .=]\d+$", title) else f"{title} {times}"


def _full_title(part: Part) -> str:
    """A block's name of a letter or two follows its class, as in `inception 3a`."""
    is_a_mark = (
        re.fullmatch("[A-Za-z0-9]{1,2}", part.title)
        and part.children
        and not (part.label or part.stands_for or part.opaque)
    )
    says_more = not is_container(part.kind) and part.kind != part.title
    return f"{clipped(part.kind)} {part.title}" if is_a_mark and says_more else part.title


def _is_one_of_many(title: str) -> bool:
    return bool(re.search(r"[._]\d+[a-z]?$", title))


def _is_terse(title: str) -> bool:
    """Whether it says too little to stand alone even in a compact picture, as `3a` and `features.4` do."""
    return len(title) <= 3 or title.rpartition(".")[2].isdigit()
