"""`modelviz check`."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import click

from modelviz.cli.options import allow_write_option, model_options, read_request, report_options
from modelviz.cli.project.discovery import Finder, Target
from modelviz.cli.project.overrides import Overrides
from modelviz.cli.project.settings import find_settings, read_ignored, without_ignored
from modelviz.cli.terminal.output import show
from modelviz.cli.terminal.progress import Progress
from modelviz.cli.terminal.reports import present
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.wording import counted, listed
from modelviz.graphlib.frontends.common.front_end import NotAModel
from modelviz.graphlib.ir.report import Report
from modelviz.graphlib.load.naming import read_name
from modelviz.render.text.outcome import Failure, Outcome

if TYPE_CHECKING:
    from modelviz.cli.project.modules import Survey


@click.command("check")
@click.argument("paths", nargs=-1, type=click.Path(readable=False), metavar="[PATH]...")
@report_options
@click.option(
    "--only-models",
    is_flag=True,
    help="Skip each PATH that a bare 'modelviz check' would not check. For hooks that pass every changed file.",
)
@click.option(
    "--weights", type=click.Path(exists=True), metavar="FILE", help="Compare this checkpoint with the model."
)
@click.option(
    "--causal", metavar="AXIS", help="Demand that no output depends on a later position of this axis."
)
@click.option("--no-witness", is_flag=True, help="Make no real run of a Python model.")
@click.option(
    "--list", "lists", is_flag=True, help="List each module class, and what checked it or why nothing did."
)
@click.option("--no-cache", is_flag=True, help="Don't use or keep the results for modules and configs.")
@click.option("--add-allow", is_flag=True, help="Accept each present warning in Python code, with a comment.")
@click.option("--fix", is_flag=True, help="Apply the safe fixes to model files, and report what is left.")
@click.option("--diff", is_flag=True, help="Print the safe fixes as a unified diff, and write nothing.")
@click.option("--watch", is_flag=True, help="Check again whenever a model changes, until Ctrl-C.")
@model_options
@allow_write_option
def command(
    paths: tuple[str, ...],
    form: str,
    strict: bool | None,
    ignore: tuple[str, ...],
    only_models: bool,
    weights: str | None,
    causal: str | None,
    no_witness: bool,
    lists: bool,
    no_cache: bool,
    add_allow: bool,
    fix: bool,
    diff: bool,
    watch: bool,
    inputs: tuple[str, ...],
    settings: tuple[str, ...],
    timeout: float | None,
    allow_write: tuple[str, ...],
) -> None:
    """Check models, and the model files and PyTorch or JAX modules in folders.

    With no PATH, checks the models that [tool.modelviz] lists in pyproject.toml, or else the current folder.
    """
    if diff and form != "text":
        raise click.UsageError(
            "--diff prints a diff, so it takes no --format; a JSON report has the fixes too"
        )
    if watch and (fix or diff):
        raise click.UsageError(f"--{'fix' if fix else 'diff'} and --watch can't be used together")
    given = read_request(inputs, settings)._replace(weights=weights, causal=causal)
    also_ignored = read_ignored(ignore)

    def once(timeout: float | None) -> Outcome:
        project = find_settings()
        request = given._replace(
            allow_write=(*project.allow_write, *allow_write), no_witness=no_witness or not project.witness
        )
        ignored = project.ignore | also_ignored
        finder = Finder(project)
        targets = finder.among(paths) if only_models else finder.targets(paths)
        unwritten = []
        if fix or diff:
            from modelviz.cli.project import fixing

            unwritten = fixing.fix(targets, Overrides(request, timeout), ignored, only_show=diff)
        overrides = Overrides(request, timeout, uses_cache=not no_cache)
        outcome = _check(targets, overrides, ignored, shows_fixes=form in ("json", "sarif"))
        if finder.places:
            from modelviz.cli.project.modules import Surveyor

            surveyor = Surveyor(finder.is_excluded, request, timeout, uses_cache=not no_cache)
            survey = surveyor.survey(finder.places, outcome.reports)
            overrides.note_taken(name for each in survey.results for name in each.taken)
            outcome = _with_the_modules(outcome, survey.within(paths) if only_models else survey, ignored)
        if unused := overrides.unused(
            also_unrefused=bool(outcome.modules)
        ):  # these are not the models that were meant
            outcome = Outcome([], [*outcome.failures, *(Failure(None, message) for message in unused)])
        if add_allow:
            outcome = _with_warnings_accepted(outcome)
        failures = [*finder.failures, *unwritten, *outcome.failures]
        if not (outcome.reports or failures or only_models):
            failures.append(_no_model(paths or [entry.path for entry in project.models], outcome))
        outcome = outcome._replace(
            failures=failures,
            lists_modules=lists,
            strict=project.strict if strict is None else strict,
            settings=project.file,
        )
        with redirect_stdout(sys.stderr if diff else sys.stdout):
            present(outcome, form)
        return outcome

    if watch:
        from modelviz.cli import watch as watching

        watching.watch(paths, timeout, once, also=[weights] if weights else [])
    outcome = once(timeout)  # it is held to the end, which spares freeing it
    raise SystemExit(outcome.status)


def _check(
    targets: Sequence[Target], overrides: Overrides, ignored: frozenset[str], shows_fixes: bool
) -> Outcome:
    reports: list[Report] = []
    failures: list[Failure] = []
    skipped = left_out = 0
    with Progress(len(targets)) as progress:
        for target in targets:
            progress.begin(target.path)
            others = chain((report.model.path for report in reports), (each.path for each in failures))
            is_alone = target.stands_for and not any(_is_in(target.stands_for, path) for path in others)
            try:
                report = overrides.report(target.path, target.request, found=target.found and not is_alone)
                if shows_fixes and report.diagnostics:
                    report = _with_fixes(report, target, overrides)
            except NotAModel:
                skipped += 1
            except ModelvizError as error:
                failures.append(Failure(target.path, _about(target.path, str(error))))
            except MemoryError:
                failures.append(Failure(target.path, f"{target.path}: out of memory"))
            except Exception as error:  # our bug: the other models still deserve their check
                message = f"modelviz failed with {type(error).__name__}: {error}; please report this bug"
                failures.append(Failure(target.path, f"{target.path}: {message}"))
            else:
                kept = without_ignored(report, ignored)
                left_out += len(report.diagnostics) - len(kept.diagnostics)
                reports.append(_as_variant(kept, target))
    return Outcome(_told_apart(reports), failures, skipped, left_out)


def _with_the_modules(outcome: Outcome, survey: Survey, ignored: frozenset[str]) -> Outcome:
    found = [each.report for each in survey.results if each.report]
    kept = [without_ignored(report, ignored) for report in found]
    left_out = sum(len(report.diagnostics) - len(rest.diagnostics) for report, rest in zip(found, kept))
    noted = [
        _with_note(each, f"in {each.target}" + f" with {each.variant}" * bool(each.variant)) for each in kept
    ]
    return outcome._replace(
        reports=[*outcome.reports, *noted],
        ignored=outcome.ignored + left_out,
        modules=survey.modules,
        unreadable=survey.unreadable,
    )


def _with_warnings_accepted(outcome: Outcome) -> Outcome:
    from modelviz.cli.project.allowing import add_allow_comments

    accepted = add_allow_comments(outcome.reports)
    show([(f"accepted {counted(len(accepted), 'warning')} with allow comments\n", "")], err=True)
    reports = [
        each._replace(diagnostics=[d for d in each.diagnostics if d not in accepted])
        for each in outcome.reports
    ]
    return outcome._replace(reports=reports)


def _told_apart(reports: Sequence[Report]) -> list[Report]:
    """Where one file gives several models, each diagnostic says which it is about."""
    calls = Counter(path for path, _ in {(report.model.path, report.target) for report in reports})
    return [
        _with_note(report, f"in {report.target}") if calls[report.model.path] > 1 else report
        for report in reports
    ]


def _with_note(report: Report, note: str) -> Report:
    return report._replace(diagnostics=[d._replace(notes=(*d.notes, note)) for d in report.diagnostics])


def _with_fixes(report: Report, target: Target, overrides: Overrides) -> Report:
    from modelviz.graphlib.corrections import with_corrections

    return with_corrections(report, lambda texts: overrides.report(target.path, target.request, texts=texts))


def _is_in(folder: str, path: str | None) -> bool:
    return bool(path and os.path.exists(path) and Path(path).resolve().is_relative_to(Path(folder).resolve()))


def _about(path: str, message: str) -> str:
    return message if read_name(path).source in message else f"{path}: {message}"


def _as_variant(report: Report, target: Target) -> Report:
    """Says which inputs and vars the settings gave, and tells apart the reports on one file."""
    if not target.variant:
        return report
    name = report.model.name
    if target.is_one_of_several and any(target.request):
        name = f"{name} ({target.variant})"
    noted = _with_note(report, f"checked with {target.variant}")
    return noted._replace(model=report.model._replace(name=name), variant=target.variant)


def _no_model(paths: Sequence[str], outcome: Outcome) -> Failure:
    where = listed("the current folder" if path == os.curdir else path for path in paths) or "[tool.modelviz]"
    if modules := outcome.modules:
        reasons = {each.reason for each in modules}
        why = reasons.pop() if len(reasons) == 1 else "--list says why"
        return Failure(
            None, f"{where} has {counted(len(modules), 'module')}, and none could be checked: {why}"
        )
    seen = f" ({counted(outcome.skipped, 'other file')} skipped)" if outcome.skipped else ""
    hint = "it has no PyTorch or JAX module, and no model file with top-level inputs and layers"
    return Failure(None, f"no model found in {where}{seen}; {hint}")
