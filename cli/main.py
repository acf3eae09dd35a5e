"""Where the `modelviz` command starts. It imports nothing until it is ready for Ctrl-C."""


def main() -> None:
    interrupts = []

    def interrupt(number: int, frame: object) -> None:
        interrupts.append(number)
        if number != signal.SIGINT:
            signal.signal(number, signal.SIG_DFL)  # a second one ends it at once
        raise KeyboardInterrupt

    try:
        import gc
        import signal

        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, interrupt)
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
            gc.freeze()  # spares the exit a walk over them
    except BaseException as error:
        if interrupts or isinstance(error, KeyboardInterrupt):  # an import may turn it into another error
            raise SystemExit(128 + interrupts[0] if interrupts else 130) from None
        raise
