"""Finds the faults that lie on one way of a branch on sizes, as under `if x.size(0) == 1`.

A run that fails at some sizes is as a rule only past a bound, such as the rows of a table. It shows a fault if the user
wrote that way for those sizes, and the way fails alike at all of them.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from modelviz.graphlib.base.errors import Malformed
from modelviz.graphlib.frontends.torch.faults.torch_errors import SIZE_FREE
from modelviz.graphlib.frontends.torch.symbolic.conditions import Binding, Condition, solve
from modelviz.graphlib.frontends.torch.symbolic.derive import Trial
from modelviz.graphlib.frontends.torch.symbolic.runs import Runs
from modelviz.graphlib.frontends.torch.trace.data import Call, Key, calls_behind
from modelviz.graphlib.frontends.torch.trace.recorder import Plan
from modelviz.graphlib.shapes import sizes

_MOST_RUNS = 8


class Branches(Runs):
    def _find_faults_in_branches(self) -> list[Hashable]:
        """Gives their places. The run that shows one becomes the best run."""
        self._runs_left = _MOST_RUNS
        usual = {call.place for trial in self._accepted() for call in trial.trace.calls}
        for way, trial in list(self._failed_ways()):
            error = self._new_error(trial)
            if error and _comes_of(error, usual) and self._fails_throughout(way, trial, error):
                self.real.add(error.place)
                self.trials = [each for each in self.trials if each is not trial]
                self.trials.append(Trial(trial.binding, self._run(trial.binding, Plan(follows_sizes=True))))
                self._state = None
                return [error.place]
        return []

    def _failed_ways(self) -> Iterator[tuple[Condition, Trial]]:
        """The other way of each of the user's comparisons, if no run got through it, with a run that took it."""
        state, at_one = self.state, dict[str, Trial | None]()
        for key, condition in state.derivation.branches.items():
            way = condition.negated()
            if not getattr(key[0], "users_location", None):
                continue
            runs = [trial for trial in self.trials if way.holds(trial.binding) and key in trial.events]
            for name in () if runs else sorted(sizes.names_in(way.gap)):  # no other run has a name at 1
                if way.holds(binding := {**state.main.binding, name: 1}):
                    at_one[name] = at_one[name] if name in at_one else self._run_aside(binding)
                    runs += filter(None, [at_one[name]])
            if runs and all(self._fails_after(trial, key) for trial in runs):
                yield way, runs[0]

    def _fails_after(self, trial: Trial, key: Key) -> bool:
        error = self._new_error(trial)
        return error is not None and trial.positions.get(key, error.failed_at) < error.failed_at

    def _fails_throughout(self, way: Condition, trial: Trial, error: Call) -> bool:
        """Whether other sizes that go this way meet the very same fault."""
        pinned = sizes.names_in(way.gap) if 1 in trial.binding.values() else set()
        start = {name: n if name in pinned else 2 * n + 1 for name, n in trial.binding.items()}
        other = start if pinned else solve([way], start, {})
        if other is None or other == trial.binding:
            return bool(pinned) or way.sign == "=="
        again = self._run_aside(other)
        twin = again and self._new_error(again)
        return bool(twin and twin.place == error.place and _evidence(twin) == _evidence(error) is not None)

    def _run_aside(self, binding: Binding) -> Trial | None:
        """A run that is no evidence for any formula."""
        self._runs_left -= 1
        if self._runs_left < 0:
            return None
        try:
            return Trial(
                binding, self._run(binding, Plan(True, self._longest_run() * 2, frozenset(self.real)))
            )
        except Malformed:  # at these sizes its loops are too long
            return None


def _comes_of(error: Call, usual: set[Hashable]) -> bool:
    """Whether PyTorch refused a call that only this way makes, or one that takes what such a call gave."""
    if error.failure is None or (error.failure.name == "batch_norm" and len(error.errors[0].axes) == 1):
        return False  # the user's own `raise`, or a batch of 1 in training
    return any(call.place not in usual for call in calls_behind([error]))


def _evidence(error: Call) -> object:
    """None if the fault may hang on the sizes."""
    found = error.errors[0]
    if found.code in (*SIZE_FREE, "rank"):
        return found.code
    return [axis.size for axis in found.axes] or None
