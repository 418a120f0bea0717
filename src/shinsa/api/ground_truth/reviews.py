"""How labels identify and change a run's answers, for front ends that edit labels."""

from shinsa.engine.fingerprints import compute_answer_key, compute_input_key, fingerprint
from shinsa.engine.label_context import get_expected_value
from shinsa.engine.label_loader import load_labels
from shinsa.engine.plan.alignments import load_training_keys
from shinsa.engine.plan.corrections import Corrections
from shinsa.engine.rubric_scope import build_addition_scope, build_rubric_scope, compute_rubric_key
from shinsa.engine.settlement import (
    WHOLE_CASE,
    apply_labels,
    list_settling_labels,
    list_undecided_case_ids,
    load_settled_run,
)

__all__ = [
    "WHOLE_CASE",
    "Corrections",
    "apply_labels",
    "build_addition_scope",
    "build_rubric_scope",
    "compute_answer_key",
    "compute_input_key",
    "compute_rubric_key",
    "fingerprint",
    "get_expected_value",
    "list_settling_labels",
    "list_undecided_case_ids",
    "load_labels",
    "load_settled_run",
    "load_training_keys",
]
