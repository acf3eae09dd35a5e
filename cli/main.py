"""Where the `modelviz` command starts. It imports nothing until it is ready for Ctrl-C."""


def main() -> None:
    endings: list[SystemExit] = []
    try:
        _run(endings)
    except SystemExit as ending:
        endings.append(ending)
        raise


def _run(endings: list[SystemExit]) -> None:
    interrupts = []

    def interrupt(number: int, frame: object) -> None:
        interrupts.append(number)
        if number != signal.SIGINT:
            signal.signal(number, signal.SIG_DFL)  # a second one ends it at once
        raise KeyboardInterrupt

    try:
        import atexit
        import gc
        import signal

        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, interrupt)
        atexit.register(_end_at_once, endings)  # the first to be registered is the last to run
        gc.set_threshold(200_000, 50, 100)  # a model is many small objects that all live to the end
        from modelviz.cli.group import modelviz
        from modelviz.cli.terminal.signals import on_ending
        from modelviz.cli.terminal.streams import prepare_streams

        on_ending(interrupt)  # so that temporary files are removed
        prepare_streams()
        try:
            modelviz(prog_name="modelviz")
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
    except BaseException as error:
        if interrupts or isinstance(error, KeyboardInterrupt):  # an import may turn it into another error
            raise SystemExit(128 + interrupts[0] if interrupts else 130) from None
        raise


def _end_at_once(endings: list[SystemExit]) -> None:
    """Python would now free every module, and the models in the command's frames: a twentieth of a small job."""
    import os
    import sys

    if endings and isinstance(status := endings[0].code, int):
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        except (AttributeError, OSError, ValueError):  # Python's own way out deals with that
            return
        os._exit(status)
