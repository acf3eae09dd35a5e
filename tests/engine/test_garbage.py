"""A large model's objects skip the cycle collector, which is safe only while a check leaves no cycles."""

import gc

from modelviz.graphlib.base.gc_pause import collector_paused, making_what_lasts
from support import SAMPLES, report_of


def test_a_check_of_a_model_file_leaves_no_cycles():
    report_of(f"{SAMPLES}/gpt2.yaml")  # imports leave some
    with collector_paused():
        gc.collect()
        report_of(f"{SAMPLES}/gpt2.yaml")
        assert gc.collect() == 0


def test_what_lasts_can_still_be_collected():
    frozen = gc.get_freeze_count()
    with making_what_lasts():
        cycles = [[] for _ in range(250_000)]
        for each in cycles:
            each.append(each)
    del cycles, each
    assert gc.isenabled() and gc.get_freeze_count() <= frozen
    assert gc.collect() >= 250_000
