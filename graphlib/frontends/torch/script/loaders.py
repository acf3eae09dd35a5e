"""Logs what a script reads from its `DataLoader`s, and cuts each pass short while `len()` stays true."""

from __future__ import annotations

import dis
import inspect
import sys
import traceback
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from time import monotonic
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.utils import data

from modelviz.graphlib.base.code_owners import home_of, users_line, within_library
from modelviz.graphlib.frontends.torch.script.budget import BATCHES, Budget
from modelviz.graphlib.frontends.torch.script.events import At, Batch, Log, Numbers, Pass
from modelviz.graphlib.frontends.torch.script.measures import aside, fingerprint, labels_of
from modelviz.graphlib.frontends.torch.script.tape import tensors_of, users_frames
from modelviz.graphlib.guard.patches import Patches


class Loaders:
    def __init__(self, log: Log, patches: Patches, budget: Budget) -> None:
        self.log, self.budget = log, budget
        self.batch_sizes: set[int] = set()
        self.within: int | None = None
        """The pass that gave the latest batch, until it ends."""
        self.has_ended_a_pass = False
        self._open: list[int] = []
        self._numbers = count()
        self._known: WeakKeyDictionary[Any, tuple[int, At]] = WeakKeyDictionary()
        self._datasets: list[object] = []
        """Held so that no other takes the id of one."""
        patches.wrap(data.DataLoader, "__init__", self._make)
        patches.wrap(data.DataLoader, "__iter__", self._read)
        for package in "lightning.pytorch", "pytorch_lightning":
            patches.on_import(
                f"{package}.trainer.trainer", lambda it: patches.wrap(it.Trainer, "fit", self._fit)
            )

    def _make(self, real: Callable[..., Any], loader: Any, *args: Any, **kwargs: Any) -> None:
        real(loader, *args, **kwargs)
        self._known[loader] = next(self._numbers), users_line()

    def _fit(self, real: Callable[..., Any], trainer: Any, *args: Any, **kwargs: Any) -> Any:
        """Lightning validates only after the batch that it knows to be the last, so it has to be told."""
        most = max(BATCHES, 2 * trainer.accumulate_grad_batches)
        for name in "limit_train_batches", "limit_val_batches":
            limit = getattr(trainer, name)
            if limit and (limit > most if isinstance(limit, int) else limit == 1):
                setattr(trainer, name, most)
                self.budget.has_cut = True
        trainer.val_check_interval = 1.0
        return real(trainer, *args, **kwargs)

    def _read(self, real: Callable[..., Any], loader: Any) -> Any:
        self.batch_sizes.add(getattr(loader.batch_sampler, "batch_size", None) or 0)
        key, made_at = self._known.setdefault(loader, (next(self._numbers), None))
        self.budget.before_pass(key)
        length = None
        with suppress(TypeError, NotImplementedError):
            length = len(loader)
        sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
        is_spread = isinstance(sampler, data.DistributedSampler)
        is_shuffled = (
            sampler.shuffle
            if is_spread
            else isinstance(sampler, data.RandomSampler | data.SubsetRandomSampler)
        )
        names = tuple(
            name for frame in users_frames() for name, each in frame.f_locals.items() if each is loader
        )
        self._datasets.append(loader.dataset)
        begun = Pass(
            users_line(),
            next(self._numbers),
            key,
            length,
            names,
            is_shuffled,
            *_rows_of(loader.dataset, sampler),
            sampler.epoch if is_spread else None,
            made_at,
        )
        self.log.append(begun)
        return _Reader(
            self, begun, real(loader), loader if isinstance(sampler, data.SequentialSampler) else None
        )

    def may_have_caused(self, failure: BaseException) -> bool:
        """A script may count on as many results as it has rows, or on what a late batch would have set."""
        is_unrelated = isinstance(failure, AttributeError | ImportError) or type(failure) is NameError
        frames = (frame for frame, _ in traceback.walk_tb(failure.__traceback__))
        is_in_the_data = any(frame.f_code is _Reader.__next__.__code__ for frame in frames)
        return self.has_ended_a_pass and not is_unrelated and not is_in_the_data

    def enter(self, number: int) -> None:
        self.leave(number)
        self._open.append(number)
        self.within = number

    def leave(self, number: int) -> None:
        self._open = [each for each in self._open if each != number]
        self.within = self._open[-1] if self._open else None


class _Reader:
    def __init__(self, loaders: Loaders, begun: Pass, batches: Iterator[Any], in_order: Any) -> None:
        self._loaders, self._pass, self._batches, self._in_order = loaders, begun, batches, in_order
        self._count, self._start = 0, (loaders.budget.counts, monotonic())

    def __iter__(self) -> _Reader:
        return self

    def __len__(self) -> int:
        return len(self._batches)  # type: ignore[arg-type]

    def __del__(self) -> None:
        """After a `break`. The batch of `next(iter(loader))` has yet to be used."""
        if self._count > 1:
            self._loaders.leave(self._pass.number)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batches, name)

    def __next__(self) -> Any:
        loaders, begun = self._loaders, self._pass
        budget = loaders.budget
        loaders.leave(begun.number)
        if self._count > 1 and budget.counts.backwards > self._start[0].backwards:
            budget.epochs.setdefault(begun.loader, set()).add(begun.number)
        if budget.has_had_enough(*self._start, self._count, begun.length) and _expects_an_end(
            sys._getframe(1)
        ):
            budget.has_cut = loaders.has_ended_a_pass = True
            raise StopIteration
        batch = next(self._batches)
        self._count += 1
        loaders.enter(begun.number)
        event = Batch(begun.number)
        if self._count <= 2 * BATCHES:
            with aside():
                tensors = list(tensors_of(batch, "").values())
                labels = _labels_in(batch)
                is_one_class = self._count == 1 and self._in_order and len(set(labels)) == 1
                ahead = _labels_ahead(self._in_order) if is_one_class else ()
                event = Batch(begun.number, fingerprint(tensors[:2]) if tensors else None, labels, ahead)
        loaders.log.append(event)
        return batch


def _expects_an_end(frame: FrameType | None) -> bool:
    """A `for` loop does, and so does the transformers `Trainer`. A bare `next()` may count on `len()`."""
    while frame and frame.f_code.co_flags & inspect.CO_GENERATOR:
        frame = frame.f_back
    if frame is None:
        return False
    is_trainer = (within_library(frame.f_code.co_filename) or "").startswith("transformers")
    return is_trainer or dis.opname[frame.f_code.co_code[frame.f_lasti]] == "FOR_ITER"


def _labels_in(batch: object) -> tuple[int, ...]:
    return next(filter(None, map(labels_of, tensors_of(batch, "").values())), ())


def _labels_ahead(loader: Any) -> tuple[int, ...]:
    rows = loader.dataset
    with suppress(Exception), torch.random.fork_rng(devices=[]):  # the script never asked for these rows
        return _labels_in(loader.collate_fn([rows[(len(rows) - 1) * at // 11] for at in range(12)]))
    return ()


def _rows_of(dataset: Any, sampler: Any) -> tuple[Hashable, Numbers | range]:
    """What identifies the data behind any `Subset`, and the rows of it that are drawn."""
    rows: Sequence[Any]
    if isinstance(sampler, data.SubsetRandomSampler):
        rows = sampler.indices
    elif type(sampler) in (data.RandomSampler, data.SequentialSampler) and hasattr(dataset, "__len__"):
        rows = range(len(dataset))
    else:
        return None, frozenset()
    while type(dataset) is data.Subset:
        indices = torch.as_tensor(dataset.indices).tolist()
        rows, dataset = [indices[row] for row in rows], dataset.dataset
    key: Hashable = id(dataset)
    if type(dataset) is data.TensorDataset and all(
        type(each) is torch.Tensor and each.layout == torch.strided for each in dataset.tensors
    ):
        first = dataset.tensors[0]  # slices of one tensor share its storage
        start, column = divmod(int(first.storage_offset()), first.stride(0) or 1)
        if all(each.stride(0) for each in dataset.tensors):
            key = column, *((each.untyped_storage().data_ptr(), each.stride()) for each in dataset.tensors)
            rows = [start + row for row in rows] if start else rows
    elif home_of(type(dataset)).startswith("torchvision.") and isinstance(
        getattr(dataset, "train", None), bool
    ):
        key = type(dataset).__name__, str(dataset.root), dataset.train, len(dataset)
    return key, rows if isinstance(rows, range) else frozenset(map(int, rows))
