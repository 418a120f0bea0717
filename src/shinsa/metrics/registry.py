"""The built-in metrics by name. A module is imported only when one of its metrics is used."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from shinsa.plugins import PluginSpec, Registry

if TYPE_CHECKING:
    from shinsa.metrics.base import Metric

_CLASSES_BY_MODULE_AND_TAG = {
    ("shinsa.metrics.answers.answer_match", "answer_match"): {"answer_match": "AnswerMatch"},
    ("shinsa.metrics.tools.effects_match", "effects_match"): {"effects_match": "EffectsMatch"},
    ("shinsa.metrics.evidence.evidence_check", "evidence_check"): {"evidence_check": "EvidenceCheck"},
    ("shinsa.metrics.session_state", "session_state"): {"final_session_state": "FinalSessionState"},
    ("shinsa.metrics.answers.response_match", "response_match"): {"response_match_score": "ResponseMatchScore"},
    ("shinsa.metrics.answers.overlap", "overlap"): {
        "exact_match": "ExactMatch",
        "bleu": "Bleu",
        "rouge": "Rouge",
        "rouge_1": "Rouge1",
        "rouge_2": "Rouge2",
        "rouge_l": "RougeL",
        "rouge_l_sum": "RougeLSum",
    },
    ("shinsa.metrics.tools.trajectory", "trajectory"): {
        "tool_trajectory_avg_score": "ToolTrajectoryAvgScore",
        "trajectory_exact_match": "TrajectoryExactMatch",
        "trajectory_in_order_match": "TrajectoryInOrderMatch",
        "trajectory_any_order_match": "TrajectoryAnyOrderMatch",
        "trajectory_precision": "TrajectoryPrecision",
        "trajectory_recall": "TrajectoryRecall",
        "trajectory_f1": "TrajectoryF1",
        "trajectory_alignment": "TrajectoryAlignment",
        "trajectory_single_tool_use": "TrajectorySingleToolUse",
    },
    ("shinsa.metrics.tools.parameters", "tool_parameters"): {"tool_parameter_match": "ToolParameterMatch"},
    ("shinsa.metrics.tools.calls", "tool_calls"): {
        "tool_call_valid": "ToolCallValid",
        "tool_name_match": "ToolNameMatch",
        "tool_parameter_key_match": "ToolParameterKeyMatch",
        "tool_parameter_kv_match": "ToolParameterKvMatch",
    },
    ("shinsa.video.metrics.steps", "steps"): {
        "step_f1": "StepF1",
        "step_order": "StepOrder",
        "step_hand": "StepHand",
        "step_object": "StepObject",
        "steps_missing": "StepsMissing",
        "steps_invented": "StepsInvented",
    },
    ("shinsa.metrics.efficiency", "efficiency"): {
        "tool_call_count_v1": "ToolCallCount",
        "inference_call_count_v1": "InferenceCallCount",
        "token_usage_v1": "TokenUsage",
        "invocation_duration_v1": "InvocationDuration",
    },
    ("shinsa.metrics.judged.reference_match", "reference_match"): {
        "final_response_match": "FinalResponseMatch",
        "final_response_match_v2": "FinalResponseMatchV2",
    },
    ("shinsa.metrics.judged.hallucination", "hallucination"): {
        "hallucination": "Hallucination",
        "hallucinations_v1": "HallucinationsV1",
        "grounding": "Grounding",
    },
    ("shinsa.metrics.judged.safety", "safety"): {
        "safety": "Safety",
        "safety_v1": "SafetyV1",
        "multi_turn_safety": "MultiTurnSafety",
    },
    ("shinsa.metrics.rubrics.adaptive", "adaptive"): {
        "final_response_quality": "FinalResponseQuality",
        "tool_use_quality": "ToolUseQuality",
        "general_quality": "GeneralQuality",
        "instruction_following": "InstructionFollowing",
        "text_quality": "TextQuality",
        "final_response_reference_free": "FinalResponseReferenceFree",
        "multi_turn_general_quality": "MultiTurnGeneralQuality",
        "multi_turn_text_quality": "MultiTurnTextQuality",
        "multi_turn_task_success": "MultiTurnTaskSuccess",
        "multi_turn_tool_use_quality": "MultiTurnToolUseQuality",
        "multi_turn_trajectory_quality": "MultiTurnTrajectoryQuality",
        "multi_turn_task_success_v1": "MultiTurnTaskSuccessV1",
        "multi_turn_tool_use_quality_v1": "MultiTurnToolUseQualityV1",
        "multi_turn_trajectory_quality_v1": "MultiTurnTrajectoryQualityV1",
    },
    ("shinsa.metrics.rubrics.base", "rubrics"): {
        "rubric_based_final_response_quality_v1": "RubricBasedFinalResponseQuality",
        "rubric_based_tool_use_quality_v1": "RubricBasedToolUseQuality",
        "rubric_based_multi_turn_trajectory_quality_v1": "RubricBasedMultiTurnTrajectoryQuality",
    },
    ("shinsa.metrics.judged.graded", "graded"): {
        "coherence": "Coherence",
        "response_evaluation_score": "ResponseEvaluationScore",
        "fluency": "Fluency",
        "verbosity": "Verbosity",
        "summarization_quality": "SummarizationQuality",
        "question_answering_quality": "QuestionAnsweringQuality",
        "multi_turn_chat_quality": "MultiTurnChatQuality",
    },
    ("shinsa.video.metrics.step_support", "step_support"): {"step_support": "StepSupport"},
    ("shinsa.video.metrics.work_quality", "work_quality"): {
        "work_quality": "WorkQuality",
        "work_accuracy": "WorkAccuracy",
        "work_detail": "WorkDetail",
        "work_chronology": "WorkChronology",
        "work_conciseness": "WorkConciseness",
    },
    ("shinsa.metrics.rubrics.generated_media", "generated_media"): {
        "gecko_text2image": "GeckoText2Image",
        "gecko_text2video": "GeckoText2Video",
    },
    ("shinsa.metrics.judged.simulator_quality", "simulator_quality"): {
        "per_turn_user_simulator_quality_v1": "PerTurnUserSimulatorQuality"
    },
}

BUILTIN_METRICS = {
    name: PluginSpec(f"{module}:{class_name}", (tag,))
    for (module, tag), class_names in _CLASSES_BY_MODULE_AND_TAG.items()
    for name, class_name in class_names.items()
}


def _convert_plugin(name: str, plugin: Any) -> type[Metric]:
    # By name, because custom.py imports the agents and the judge, which listing the metrics does not need.
    metric_class: type[Metric] = resolve_name("shinsa.metrics.custom:build_plugin_class")(name, plugin)
    return metric_class


METRICS: Registry[type[Metric]] = Registry("shinsa.metrics", BUILTIN_METRICS, _convert_plugin)
