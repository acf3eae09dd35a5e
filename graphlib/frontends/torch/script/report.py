"""From what was seen of a running script to a `Model`."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from types import FrameType
from typing import Any

from torch import nn

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.frontends.common.ids import Ids
from modelviz.graphlib.frontends.common.user_code import as_malformed
from modelviz.graphlib.frontends.torch import compat
from modelviz.graphlib.frontends.torch.loading import findings_of, model_of
from modelviz.graphlib.frontends.torch.script.replay import Replayed
from modelviz.graphlib.frontends.torch.script.tape import Entry, Taped, entries_behind, name_in, users_frames
from modelviz.graphlib.ir.model import Model


@dataclass
class Seen:
    modules: dict[str, nn.Module] = field(default_factory=dict)
    """Those that hold the called ones, by the names that the script has for them."""
    first_calls: dict[nn.Module, Entry] = field(default_factory=dict)
    entered: dict[Entry, nn.Module] = field(default_factory=dict)
    """The functions that ran in a `forward` which the script called itself."""
    losses: list[tuple[str, Taped]] = field(default_factory=list)
    """The first from each line that calls `backward`."""
    failed: tuple[Exception, Entry] | None = None
    batch_sizes: set[int] = field(default_factory=set)
    findings: list[Diagnostic] = field(default_factory=list)

    def add_module(self, module: nn.Module, entry: Entry, frames: Sequence[FrameType]) -> None:
        """A script may call only the parts of its model, as Lightning's `training_step` does."""
        self.first_calls[module] = entry
        if any(_holds(known, module) for known in self.modules.values()):
            return
        around = (
            each for frame in frames for each in frame.f_locals.values() if issubclass(type(each), nn.Module)
        )
        owners = [unwrapped(each) for each in around if _holds(each, module)]
        owner = max(owners, key=lambda each: len(list(each.modules())), default=module)
        owner = (
            owner.module
            if isinstance(owner, nn.DataParallel | nn.parallel.DistributedDataParallel)
            else owner
        )
        name = (
            name_in(frames[::-1], owner) or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(owner).__name__).lower()
        )
        self.modules = {key: known for key, known in self.modules.items() if not _holds(owner, known)}
        self.modules[Ids().fresh(name, _numbered, avoid=self.modules)] = owner

    def add_holder(self, tensors: Sequence[object], entry: Entry) -> None:
        """`model.forward(x)` is no call of the module, so it shows only when a function takes its weights."""
        weights = {id(each) for each in tensors if isinstance(each, nn.Parameter)}
        frame: FrameType | None = sys._getframe(1) if weights else None
        while frame and frame.f_code.co_name != "forward":
            frame = frame.f_back
        module = frame.f_locals.get("self") if frame else None
        if isinstance(module, nn.Module) and not weights.isdisjoint(map(id, module.parameters())):
            self.entered[entry] = module
            if module not in self.first_calls:
                self.add_module(module, entry, list(users_frames()))

    def owner_of(self, module: nn.Module) -> tuple[str, nn.Module]:
        known = self.modules.items()
        found = next((pair for pair in known if pair[1] is module), None)
        return found or next(
            (pair for pair in known if _holds(pair[1], module)), (type(module).__name__, module)
        )

    def is_in_a_model(self, failure: BaseException) -> bool:
        return bool(
            self.failed
            and is_behind(self.failed[0], failure)
            and isinstance(self.failed[1].callee, nn.Module)
        )


def unwrapped(module: Any) -> Any:
    """Without the wrappers that compile it or spread it over devices."""
    while isinstance(
        module := compat.uncompiled(module), nn.DataParallel | nn.parallel.DistributedDataParallel
    ):
        module = module.module
    return module


def _holds(outer: nn.Module, inner: nn.Module) -> bool:
    return any(each is inner for each in outer.modules())


def _numbered(clashes: int) -> str:
    return f"_{clashes + 1}"


def model_of_run(path: str, seen: Seen, failure: BaseException | None) -> Model | None:
    if not seen.first_calls:
        has_errors = any(found.severity == "error" for found in seen.findings)
        return (
            Model(PurePath(path).stem, diagnostics=seen.findings, path=path, parsed=False)
            if has_errors
            else None
        )
    crashed = [seen.failed[1]] if seen.failed and is_behind(seen.failed[0], failure) else []
    ends = [*(taped.maker for _, taped in seen.losses if taped.maker), *crashed]
    entries = entries_behind(ends or seen.first_calls.values(), only_with_gradient=bool(seen.losses))
    called = [entry.callee for entry in entries if isinstance(entry.callee, nn.Module)]
    called += [seen.entered[entry] for entry in entries if entry in seen.entered]
    modules = {
        name: owner for name, owner in seen.modules.items() if any(_holds(owner, each) for each in called)
    }
    names = Ids()
    replayed = Replayed(
        modules, entries, {names.fresh(name, _numbered): taped for name, taped in seen.losses}
    )
    model = model_of(replayed, replayed.templates(seen.batch_sizes))
    ids = {node.id for node in model.nodes}
    findings = [found._replace(node=_node_within(found.node, ids, model)) for found in seen.findings]
    is_explained = any(found.severity == "error" for found in (*findings_of(model), *findings))
    if failure and not is_explained:
        findings.append(failure_of(failure, path))
    trained = [
        type(owner).__name__ for owner in modules.values() if next(owner.parameters(), None) is not None
    ]
    return model._replace(
        name=" and ".join(dict.fromkeys(trained)),
        path=path,
        failure=None,  # the script has made these calls for real, even if the trace couldn't
        diagnostics=[*model.diagnostics, *findings],
        dialect=model.dialect._replace(is_a_script=True),
    )


def is_behind(error: BaseException, failure: BaseException | None) -> bool:
    """A script may catch an exception and go on, or raise another in its place."""
    for _ in range(16):
        if failure is None or failure is error:
            break
        failure = failure.__cause__ or failure.__context__
    return failure is error


def _node_within(path: str | None, ids: set[str], model: Model) -> str | None:
    if path is None or path in ids:
        return path
    return next((node.id for node in model.nodes if node.id.startswith(f"{path}.")), None)


def failure_of(error: BaseException, path: str) -> Diagnostic:
    found = as_malformed(error, path).diagnostic
    if isinstance(error, SystemExit):
        return found._replace(message=f"the script exits with {error.code!r}", help=None)
    return found._replace(message=f"the script fails with {found.message}")
