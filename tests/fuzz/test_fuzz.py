import pytest

from fuzz import fuzzing


@pytest.mark.parametrize(
    ("target", "count"),
    {
        "expressions": 5000,
        "templates": 5000,
        "patterns": 1000,
        "layers": 3000,
        "structures": 300,
        "files": 300,
    }.items(),
)
def test_random_input_gets_an_answer_or_a_clear_refusal(target, count):
    assert fuzzing.failures(target, range(count)) == {}
