"""Builders for small ADK eval files."""

import json


def build_text_content(value, role="user"):
    return {"role": role, "parts": [{"text": value}]}


def build_invocation(
    prompt="京都に行きたい", answer="京都ですね", calls=(("search", {"city_name": "京都"}),), **fields
):
    tool_uses = [{"name": name, "args": args} for name, args in calls]
    return {
        "user_content": build_text_content(prompt),
        "final_response": build_text_content(answer, "model"),
        "intermediate_data": {"tool_uses": tool_uses},
    } | fields


def build_eval_case(eval_id="kyoto", *turns, **fields):
    return {"eval_id": eval_id, "conversation": list(turns) or [build_invocation()]} | fields


def build_eval_set(*cases, set_id="trips"):
    return {"eval_set_id": set_id, "eval_cases": list(cases) or [build_eval_case()]}


def save_json(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(data, ensure_ascii=False, indent=1), encoding="utf-8")
    return path
