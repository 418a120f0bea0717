"""Measures the coverage, false positive rates and power that docs/statistics.md reports.

python benchmarks/coverage.py [--trials N] [PART...]
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import simulation as sim


def print_table(title, rows, columns=sim.SIZES):
    print(f"\n| {title} | {' | '.join(map(str, columns))} |\n|{'---|' * (len(columns) + 1)}")
    for name, format_cell in rows:
        print(f"| {name} | {' | '.join(format_cell(column) for column in columns)} |", flush=True)


def print_population_table(title, format_cell, columns=sim.SIZES):
    rows = [
        (name, lambda size, scores=scores: format_cell(scores, size)) for name, scores in sim.get_populations().items()
    ]
    print_table(title, rows, columns)


def measure_means(trials):
    print_table("Lowest coverage of a rate", [("0.02 to 0.98", lambda size: f"{sim.compute_rate_coverage(size):.1%}")])
    print_population_table(
        "Coverage of a mean (t interval's), width over t's",
        lambda scores, size: "{:.1%} ({:.0%}) {:.2f}".format(*sim.simulate_mean_coverage(scores, size, trials)),
    )


def measure_differences(trials):
    print_population_table(
        "Coverage of a difference: none, 0.5 sd",
        lambda scores, size: ", ".join(
            f"{sim.simulate_difference_coverage(scores, size, trials, effect):.1%}" for effect in (0, 0.5)
        ),
    )
    print_population_table(
        "Power for 0.5 sd (paired t's)",
        lambda scores, size: "{:.0%} ({:.0%})".format(*sim.simulate_power(scores, size, trials // 4, 0.5)),
        (20, 40, 100),
    )


def measure_false_positives(trials):
    populations = sim.get_populations()
    families = {"ten kinds": list(populations.values())[1:11]}
    families |= {f"ten of {name}": [populations[name]] * 10 for name in ("pass rate 0.5", "grades 1-5", "bell")}
    rows = [
        (name, lambda size, family=family: f"{sim.simulate_false_positive_rate(family, size, trials):.1%}")
        for name, family in families.items()
    ]
    print_table("Identical agents differ on any metric", rows)


def measure_ppi(trials):
    judges = {
        "60% pass, judge 75%": sim.make_biased_binary_judge(0.6),
        "the same, and it fails 10% of the good": sim.make_biased_binary_judge(0.6, misses=0.1),
        "80% pass, judge 95%": sim.make_biased_binary_judge(0.8),
        "10% pass, judge 25%": sim.make_biased_binary_judge(0.1),
        "graded 0.60, judge 0.75": sim.make_biased_graded_judge(),
    }
    rows = [
        (
            name,
            lambda labels, judge=judge: "{:.1%} {:.2f} {:.0%}".format(
                *sim.simulate_ppi_coverage(judge, 1000, labels, trials)
            ),
        )
        for name, judge in judges.items()
    ]
    print_table("Labels of 1,000 cases: coverage, width over the labels' own, times narrower", rows, (10, 30, 100, 500))


def measure_agreement(trials):
    for correlation in (0.5, 0.8, 0.97):
        coverage = {size: sim.simulate_agreement_coverage(size, trials // 2, correlation) for size in sim.SIZES}
        rows = [
            (name, lambda size, name=name, coverage=coverage: f"{coverage[size][name]:.1%}") for name in coverage[5]
        ]
        print_table(f"Coverage of agreement, correlation {correlation}", rows)


def measure_slices(trials):
    def format_cell(measure):
        return f"{measure(trials // 2, 0.0):.1%}, {measure(trials // 8, 1.0):.0%}"

    title = "Weak slices: false alarms, power for 1 sd"
    print_population_table(
        title,
        lambda scores, size: format_cell(lambda *arguments: sim.simulate_slice_detection(scores, size, *arguments)),
        (20, 100, 1000),
    )
    print_table(
        title,
        [("8 rubrics", lambda size: format_cell(lambda *arguments: sim.simulate_rubric_detection(size, *arguments)))],
        (5, 20, 100),
    )


if __name__ == "__main__":
    parts = {
        "means": measure_means,
        "differences": measure_differences,
        "alarms": measure_false_positives,
        "corrected": measure_ppi,
        "agreement": measure_agreement,
        "slices": measure_slices,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--trials", type=int, default=4000)
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name](options.trials)
