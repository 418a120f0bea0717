"""Creates random samples of a run, and selects the labels that may correct its score.

A sample is valid only for the answers that it was taken from. If any answer changes, the remaining labels cover only
the unchanged answers, so are not a random sample of the new run. That run needs its own sample, which reuses any label
that still applies.
"""

import math
from collections.abc import Mapping, Sequence

from shinsa.core import Message, gettext_noop
from shinsa.engine.fingerprints import fingerprint
from shinsa.labels.review.labelled_run import Review
from shinsa.report.messages import format_examples
from shinsa.stats.shortfall import log_choose
from shinsa.store.evaluation.labels import Label, ReviewSample, build_subject

MIN_TAIL_PROBABILITY = 1e-4
"""A sample that was declared random is rejected if its pass count has a tail probability below this."""


def create_review_sample(review: Review, metrics: Sequence[str], count: int, seed: int | None = None) -> ReviewSample:
    """Samples `count` cases, and one repeat of each. A larger `count` extends the same sequence.

    The default `seed` derives from the answers, so an agent that was tuned on one sample is measured on another.
    """
    salt = review.population if seed is None else str(seed)
    ranked = sorted(
        (fingerprint([salt, repeats[0].result.suite, repeats[0].result.id]), n)
        for n, repeats in enumerate(review.cases)
    )
    members = [review.cases[n][int(rank[16:], 16) % len(review.cases[n])].key for rank, n in ranked[:count]]
    sample_id = fingerprint([review.population, salt, sorted(metrics), len(members)])[:8]
    return ReviewSample(
        id=sample_id,
        population=review.population,
        metrics=list(metrics),
        members=members,
        probability=len(members) / len(review.cases),
        seed=salt,
    )


def create_declared_sample(review: Review, metric: str, members: Sequence[str]) -> ReviewSample:
    """Returns a sample for answers that the user declared to be randomly selected. It has no seed."""
    cases = {id(review.answers[key].result) for key in members}
    sample_id = fingerprint([review.population, metric, sorted(members)])[:8]
    return ReviewSample(
        id=sample_id,
        population=review.population,
        metrics=[metric],
        members=list(members),
        probability=len(cases) / len(review.cases),
    )


def select_random_keys(
    review: Review,
    samples: Sequence[ReviewSample],
    metric: str,
    verdicts: Mapping[str, bool | None],
    *,
    keep_skipped: bool = False,
) -> tuple[list[str], list[Message]]:
    """Returns the keys of the answers whose labels form a uniform sample, and a warning for each excluded sample.

    `verdicts` maps the key of each answer that the metric scored to whether it passed. With `keep_skipped`, a sample
    in which reviewers skipped answers is not excluded, so some keys have no label.
    """
    sampled_keys: dict[str, None] = {}
    warnings = []
    for sample in (sample for sample in samples if metric in sample.metrics):
        members = [key for key in sample.members if key in verdicts]
        labels = [review.list_reviewer_labels(build_subject("label", key, metric)) for key in members]
        if sample.seed is not None and not all(labels):
            prefix_length = _compute_prefix_length(labels, sample.id)
            members, labels = members[:prefix_length], labels[:prefix_length]
        skipped = [review.answers[key].case.id for key, label in zip(members, labels, strict=True) if not label]
        if skipped and not keep_skipped:
            message = gettext_noop(
                "A random sample is left out until its skipped cases are labelled, since people skip the hard ones: "
                "%(cases)s."
            )
            warnings.append(Message(message, {"cases": format_examples(skipped)}))
        elif sample.seed is None and _compute_tail_probability(members, verdicts) < MIN_TAIL_PROBABILITY:
            message = gettext_noop(
                "%(count)s labels that were imported as random are left out: their cases passed far more or far less "
                "often than the others, so they look hand-picked."
            )
            warnings.append(Message(message, {"count": f"{len(members):,}"}))
        else:
            sampled_keys |= dict.fromkeys(members)
    return list(sampled_keys), warnings


def _compute_prefix_length(labels_by_member: Sequence[Sequence[Label]], sample_id: str) -> int:
    """Returns how many members were reviewed. Any prefix of a random order is a random sample.

    The console assigns consecutive members to concurrent reviewers. A member that one of them has not finished is
    pending, not skipped, and the assigned members after it are used once it has a label.
    """
    first_unlabelled_index = next(index for index, labels in enumerate(labels_by_member) if not labels)
    lengths = (
        min(length, first_unlabelled_index) if label.is_assigned else length
        for length, labels in enumerate(labels_by_member, 1)
        for label in labels
        if label.draw == sample_id
    )
    return max(lengths, default=0)


def _compute_tail_probability(members: Sequence[str], verdicts: Mapping[str, bool | None]) -> float:
    """The smaller tail of the hypergeometric distribution, at the number of members that passed."""
    total, pass_count, size = len(verdicts), sum(map(bool, verdicts.values())), len(members)
    observed_count = sum(bool(verdicts[key]) for key in members)
    log_total = log_choose(total, size)
    masses = {
        count: math.exp(log_choose(pass_count, count) + log_choose(total - pass_count, size - count) - log_total)
        for count in range(max(0, size - total + pass_count), min(size, pass_count) + 1)
    }
    return min(
        sum(mass for count, mass in masses.items() if count <= observed_count),
        sum(mass for count, mass in masses.items() if count >= observed_count),
    )
