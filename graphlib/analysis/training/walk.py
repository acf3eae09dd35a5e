"""The one pass over a model's steps. Each domain keeps one kind of fact about every value."""

from __future__ import annotations

from typing import Protocol

from modelviz.graphlib.analysis.training.axes.crossings import Crossings
from modelviz.graphlib.analysis.training.axes.flow import Flow
from modelviz.graphlib.analysis.training.axes.future import Future
from modelviz.graphlib.analysis.training.mask_entries import Masks
from modelviz.graphlib.analysis.training.steps import Step, Steps
from modelviz.graphlib.analysis.training.values import Values


class Domain(Protocol):
    is_needed: bool

    def visit(self, step: Step) -> None: ...


class Walk:
    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self.masks = Masks(steps)
        self.flow = Flow(steps)
        self.values = Values(steps)
        self.crossings = Crossings(self.flow)
        self.future = Future(self.flow, self.masks)
        domains: list[Domain] = [self.flow, self.values, self.crossings, self.future]
        visits = [domain.visit for domain in domains if domain.is_needed]
        for step in steps.all:
            for visit in visits:
                visit(step)
        self.flow.finish()
