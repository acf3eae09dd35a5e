"""A module whose `forward` makes the calls on a tape again, each as if from its own line of the script."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any

import torch
from torch import nn

from modelviz.graphlib.frontends.common.ids import Ids
from modelviz.graphlib.frontends.common.nests import with_parts
from modelviz.graphlib.frontends.torch.script.tape import ARGUMENTS, RESULT, Entry, Line, Taped, tensors_of
from modelviz.graphlib.frontends.torch.tensors import dtype_name
from modelviz.graphlib.shapes.tensor import Dim, Tensor


class Replayed(nn.Module):
    def __init__(
        self, modules: Mapping[str, nn.Module], entries: Sequence[Entry], ends: Mapping[str, Taped]
    ) -> None:
        """`ends` are its outputs. With none, it gives the results that no entry takes."""
        super().__init__()
        self._modules.update(modules)
        made = {taped for entry in entries for taped in entry.results.values()}
        inputs = list(
            dict.fromkeys(taped for entry in entries for taped in entry.given.values() if taped not in made)
        )
        self.steps = partial(_replay, entries, inputs, ends)
        self.inputs = tuple(inputs)

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.steps(inputs)

    def templates(self, batch_sizes: Collection[int]) -> dict[str, Tensor]:
        """An axis is named `batch` if it has a data loader's batch size, and no axis beside it does."""
        counts = {size: [taped.shape.count(size) for taped in self.inputs] for size in batch_sizes}
        clear = [size for size, each in counts.items() if size > 1 and max(each, default=0) == 1]
        ids, templates = Ids(), {}
        for taped in self.inputs:
            dims = tuple(Dim(size, "batch" if [size] == clear else None) for size in taped.shape)
            name = ids.fresh(taped.name or "input", lambda clashes: f"_{clashes + 1}", avoid=self._modules)
            templates[name] = Tensor(dtype_name(taped.dtype), dims)
        return templates


def _replay(
    entries: Sequence[Entry], inputs: Sequence[Taped], ends: Mapping[str, Taped], given: Sequence[Any]
) -> Any:
    tensors = dict(zip(inputs, given))
    taken = {taped for entry in entries for taped in entry.given.values()}
    loose = []
    for entry in entries:
        if not all(taped in tensors for taped in entry.given.values()):  # after a fault
            continue
        args, kwargs = with_parts(
            entry.arguments, ARGUMENTS, {path: tensors[taped] for path, taped in entry.given.items()}
        )
        call = partial(entry.callee, *args, **kwargs)
        for line in entry.lines:
            call = partial(_caller_at(line), call)
        with (
            torch.set_grad_enabled(entry.has_gradient),
            torch.autocast("cpu", entry.autocast, bool(entry.autocast)),
        ):
            result = call()
        results = tensors_of(args[0] if result is None and args else result, RESULT)
        tensors.update({taped: results[path] for path, taped in entry.results.items() if path in results})
        if taken.isdisjoint(entry.results.values()):
            loose.append(result)
    return {name: tensors[taped] for name, taped in ends.items() if taped in tensors} or loose


@cache
def _caller_at(line: Line) -> Callable[[Callable[[], Any]], Any]:
    """A function that calls its argument. To anything that reads the stack, it is that line of the script."""
    first, last, start, stop = next(islice(line.code.co_positions(), line.offset // 2, None))
    tree = ast.parse("lambda call: call()", mode="eval")
    for node in ast.walk(tree):
        vars(node).update(
            lineno=first or 1, end_lineno=last or first or 1, col_offset=start or 0, end_col_offset=stop or 0
        )
    caller: Callable[[Callable[[], Any]], Any] = eval(compile(tree, line.code.co_filename, "eval"))
    return caller
