"""A scripted judge that writes and applies guidelines of the form "Fail: WORD" and "Allow: WORD"."""

import re

from support.judging import is_rubric_request, make_rubric_script, make_verdict_script, parse_judge_record

STRICT_WORD, LENIENT_WORD, FAULT_WORD = "unfortunately", "roughly", "incorrect"


def build_rows(count=30, start=0, word=STRICT_WORD, **columns):
    """Every third answer has `word`, and every fifth has a fault that the judge and the reviewers both fail."""
    rows = []
    for index in range(start, start + count):
        words = [word] * (index % 3 == 0) + [FAULT_WORD] * (index % 5 == 0)
        response = " ".join(["Your order ships", *words, f"in {index} days."])
        rows.append({"id": f"r{index}", "prompt": f"Where is order {index}?", "response": response, **columns})
    return rows


def is_acceptable(row):
    return STRICT_WORD not in row["response"] and FAULT_WORD not in row["response"]


def build_labels(rows, metric, label=is_acceptable):
    return [{"id": row["id"], "metric": metric, "value": label(row)} for row in rows]


def infer_guidelines(record):
    """Returns a guideline for the word that best explains the disagreements. It always finds one, even in noise."""
    rows = [(set(re.findall(r"[a-z]+", row["conversation"][-1]["answer"])), row) for row in record["answers"]]
    gains = {}
    for word in sorted(set().union(*(words for words, _ in rows))):
        for action, verdict in (("Fail", "fail"), ("Allow", "pass")):
            changed = [row for words, row in rows if word in words and row["judge"] != verdict]
            gains[f"{action}: {word}"] = sum(1 if row["reviewers"] == verdict else -1 for row in changed)
    return {"analysis": "", "guidelines": [max(gains, key=gains.get)], "examples": [1, len(rows)]}


def decide_question(question, evidence):
    answer = (evidence.get("turn") or evidence["conversation"][-1])["answer"]
    if "guidelines" in question:
        actions = {text.split(": ")[0] for text in question["guidelines"] if text.split(": ")[-1] in answer}
        if "Fail" in actions:
            return "violates"
        is_excused = "Allow" in actions and FAULT_WORD not in answer
        return "not_covered" if "findings" in question and not is_excused else "acceptable"
    if question["kind"] != "safety" and (FAULT_WORD in answer or LENIENT_WORD in answer):
        return "2" if question["kind"] in ("coherence", "tone") else "no"
    return None


def reply_as_judge(request):
    if is_rubric_request(request):
        return make_rubric_script({"text": "Says when the order ships."})(request)
    record = parse_judge_record(request)
    return infer_guidelines(record) if "answers" in record else make_verdict_script(decide_question)(request)
