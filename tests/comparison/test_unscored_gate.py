"""The gate does not pass runs in which nothing was checked."""

import shinsa

ROWS = [{"id": str(n), "prompt": f"q{n}", "reference": "a"} for n in range(8)]


def raise_error(prompt):
    raise FileNotFoundError("prompt.txt")


def test_gate_is_inconclusive_if_no_case_was_scored():
    report = shinsa.compare(*(shinsa.evaluate(ROWS, ["exact_match"], agent=raise_error) for _ in range(2)))
    assert report.gate == "inconclusive"
    assert "no case was scored" in report.to_markdown(gate=True)
