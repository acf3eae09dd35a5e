"""`modelviz run`."""

from __future__ import annotations

import click

from modelviz.cli.options import allow_write_option, report_options, timeout_option
from modelviz.cli.project.settings import find_settings, read_ignored, with_labels, without_ignored
from modelviz.cli.terminal.output import show
from modelviz.cli.terminal.reports import present
from modelviz.cli.worker.client import shared_worker
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.frontends.common.request import Request, Script
from modelviz.graphlib.load.target import require_path
from modelviz.render.files import require_output_name
from modelviz.render.text.outcome import Failure, Outcome
from modelviz.render.text.styled import printable


class _ScriptLast(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """All that follows `-m MODULE` is the script's, as with `python -m`. Click would read it as options."""
        at = 0
        takes_a_value = {
            name for each in self.params if not getattr(each, "is_flag", True) for name in each.opts
        }
        while at < len(args) and args[at].startswith("-") and args[at] not in ("-m", "--"):
            at += 2 if args[at] in takes_a_value else 1
        return super().parse_args(
            ctx, [*args[: at + 2], "--", *args[at + 2 :]] if args[at : at + 1] == ["-m"] else args
        )


@click.command("run", cls=_ScriptLast, context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="SCRIPT [ARGS]...")
@click.option(
    "-m", "module", metavar="MODULE", help="Run this module, as python -m does, in place of SCRIPT."
)
@report_options
@click.option("-o", "--output", metavar="PICTURE", help="Also draw the model and its loss.")
@timeout_option
@allow_write_option
def command(
    words: tuple[str, ...],
    module: str | None,
    form: str,
    strict: bool | None,
    ignore: tuple[str, ...],
    output: str | None,
    timeout: float | None,
    allow_write: tuple[str, ...],
) -> None:
    """Rehearse a training script, and check it.

    The script or notebook really runs, with your data, for two short epochs, or else for 120 steps or 60 seconds.
    Then its model, loss and training loop are checked. Options after SCRIPT are the script's own.
    """
    if not (module or words):
        raise click.UsageError("name the script, as in: modelviz run train.py --lr 3e-4")
    target, arguments = (module, words) if module else (words[0], words[1:])
    if not module:
        require_path(target)
    if output == "-":
        raise click.UsageError("the report goes to standard output, so -o needs a file")
    if output:
        from modelviz.render.picture.draw import Picture, format_for
        from modelviz.render.picture.view import Options

        require_output_name(output)
        options = Options(format_for(output))
    project = find_settings()
    ignored = project.ignore | read_ignored(ignore)
    outcome = Outcome([], strict=project.strict if strict is None else strict, settings=project.file)
    request = Request(
        script=Script(arguments, bool(module)), allow_write=(*project.allow_write, *allow_write)
    )
    try:
        report = shared_worker().check(target, request, timeout)
        kept = without_ignored(report, ignored)
        outcome = outcome._replace(reports=[kept], ignored=len(report.diagnostics) - len(kept.diagnostics))
        if output and kept.model.parsed and Picture(with_labels(kept, project.labels), options).save(output):
            show([(f"wrote {printable(output)}\n", "")], err=True)
    except ModelvizError as error:
        outcome = outcome._replace(failures=[Failure(target, str(error))])
    present(outcome, form)
    raise SystemExit(outcome.status)
