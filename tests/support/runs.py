"""Sample runs that cover everything a report can display."""

import base64

from shinsa.core import (
    AgentInfo,
    Attempt,
    Case,
    CaseResult,
    Config,
    Event,
    Media,
    MetricInfo,
    Mismatch,
    Outcome,
    Plan,
    Rubric,
    RunRecord,
    Score,
    Spend,
    Status,
    SuitePlan,
    Tool,
    ToolCall,
    Turn,
    Usage,
    Verdict,
)

LONG_NAME = "rubric_based_multi_turn_trajectory_quality_v1"
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
)
METRICS = [
    MetricInfo("tool_trajectory_avg_score", "The calls equal the expected ones.", threshold=1.0),
    MetricInfo("answer_match", "The answer states the reference's facts.", threshold=0.8, compares_answers=True),
    MetricInfo("hallucination", "Each sentence rests on the evidence.", threshold=0.8, judge="openai/scripted"),
    MetricInfo(LONG_NAME, "The conversation meets its rubrics.", threshold=0.8, judge="openai/scripted"),
    MetricInfo("effects_match", "The state-changing calls are the expected ones.", threshold=1.0, asked=False),
    MetricInfo("latency", "Seconds that a turn took.", high=None, lower_is_better=True, unit="s", asked=False),
    MetricInfo("token_usage", "Tokens that a turn took.", high=None, lower_is_better=True, unit="tokens", asked=False),
]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
AGENTS = [
    AgentInfo(
        "travel_agent",
        "You plan trips in Japan.\nSearch before you quote a price, and book only what the user confirmed.",
        "Plans and books trips.",
        [Tool("search_hotels", "Finds hotels in a city.", CITY, True), Tool("book", "Books a hotel.", CITY)],
        ["pricing_agent"],
    ),
    AgentInfo("pricing_agent", "料金を税込みで計算してください。"),
]


def build_threshold_score(value, reason="", threshold=0.8, **fields):
    return Score(value, reason, Status.PASSED if value >= threshold else Status.FAILED, **fields)


def build_scores(**changes):
    return {
        "tool_trajectory_avg_score": build_threshold_score(1.0, "The calls match."),
        "answer_match": build_threshold_score(1.0, "The answer states every fact."),
        "hallucination": build_threshold_score(1.0),
        LONG_NAME: build_threshold_score(1.0),
        "effects_match": Score(reason="no expected effects", status=Status.SKIPPED, missing_input=True),
        "latency": Score(1.25),
        "token_usage": Score(reason="no usage was recorded", status=Status.SKIPPED),
    } | changes


def build_attempt(case, case_scores):
    statuses = {score.status for score in case_scores.values()}
    if case.error or Status.FAILED in statuses:
        return Attempt(case, case_scores, Outcome.FAILED)
    return Attempt(
        case, case_scores, Outcome.PASSED if case_scores and Status.ERROR not in statuses else Outcome.INCONCLUSIVE
    )


def build_case_result(case, case_scores, suite="travel"):
    attempt = build_attempt(case, case_scores)
    return CaseResult(case.id, suite, attempt.status, [attempt], case_scores)


def build_run_record(results, metrics=METRICS, **fields):
    suites = [SuitePlan(name, Config(), metrics) for name in dict.fromkeys(result.suite for result in results)]
    plan = Plan(suites, agent_name="travel_agent", version="0.1.0")
    return RunRecord(
        "r-7f3a21", plan, 1_790_000_000.0, results=results, **{"state": "finished", "seconds": 12.4} | fields
    )


def build_passing_result(case_id="kyoto_hotels", tags=("en",)):
    call = ToolCall("search_hotels", {"city": "Kyoto"}, result=[{"name": "Kamo Inn", "yen": 12000}], answered=True)
    turn = Turn(
        "Find me a hotel in Kyoto.",
        references=["Kamo Inn, at 12,000 yen."],
        expected_calls=[ToolCall("search_hotels", {"city": "Kyoto"})],
        response="Kamo Inn has a room for 12,000 yen a night.",
        author="travel_agent",
        events=[Event("travel_agent", calls=[call], usage=Usage(410, 32))],
        duration=1.25,
    )
    return build_case_result(Case(case_id, [turn], tags=list(tags), agents=AGENTS), build_scores())


def build_wrong_call_result(case_id="osaka_booking"):
    search = ToolCall("search_hotels", {"city": "Osaka"}, result=[{"name": "Namba Stay", "yen": 9800}], answered=True)
    booked = ToolCall("book", {"hotel": "Namba Stay", "people": 3}, result={"id": "B-17"}, answered=True, stubbed=True)
    turn = Turn(
        "Book a hotel in Osaka for two, and send me the receipt.",
        references=["I booked Namba Stay for 2 people."],
        expected_calls=[
            ToolCall("search_hotels", {"city": "Osaka"}),
            ToolCall("book", {"hotel": "Namba Stay", "people": 2}),
            ToolCall("send_receipt", {"booking": "B-17"}),
        ],
        response="I booked Namba Stay for 3 people.",
        author="travel_agent",
        events=[Event("travel_agent", "Let me look.", [search]), Event("travel_agent", calls=[booked])],
        duration=2.1,
    )
    mismatches = [
        Mismatch("args.people", "different", 2, 3, turn=0, step=1, tool="book"),
        Mismatch("call", "missing", {"name": "send_receipt", "args": {"booking": "B-17"}}, None, 0, 2, "send_receipt"),
    ]
    case = Case(
        case_id, [turn], tags=["en", "booking"], agents=AGENTS, state={"people": 3}, expected_state={"people": 2}
    )
    case_scores = build_scores(
        tool_trajectory_avg_score=build_threshold_score(
            0.0, "Call 2, book: people should be 2, not 3.", mismatches=mismatches
        ),
        answer_match=build_threshold_score(0.5, "The answer lacks: 2."),
        latency=Score(2.1),
    )
    return build_case_result(case, case_scores)


def build_rubric_verdict(name, text, votes, reason, **fields):
    label = max(votes, key=votes.count)
    rubric = Rubric(name, text, **fields)
    return Verdict(
        name, text, float(label == "yes"), label, reason, 1, votes=votes, rubric=rubric, split=len(set(votes)) > 1
    )


def build_unsupported_result(case_id="箱根_予算"):
    rate = ToolCall("tax_rate", {"地域": "箱根"}, error="TimeoutError: no reply in 5 s")
    nested = [Event("pricing_agent", calls=[rate]), Event("pricing_agent", "税込み38,000円です。")]
    price = ToolCall(
        "pricing_agent", {"request": "箱根 1泊 2名"}, result="税込み38,000円です。", answered=True, events=nested
    )
    photo = Media.from_bytes(PNG, "image/png")
    turns = [
        Turn(
            "この写真の温泉に行きたいです。", [photo], response="箱根の温泉ですね。ご予算はいくらですか。", duration=0.8
        ),
        Turn(
            "予算は4万円です。内訳も教えてください。",
            response="1泊2名で38,000円です。朝食と送迎は無料です。ご検討ください。",
            response_media=[photo],
            author="travel_agent",
            events=[Event("travel_agent", calls=[price])],
        ),
    ]
    no_tool = "内訳を返すツールがありません。"
    parts = Rubric("parts", "費用の内訳を示している。", gap=no_tool)
    sentences = [
        Verdict(
            "s1", "1泊2名で38,000円です。", 1.0, "supported", "ツールの結果と一致します。", 1, "税込み38,000円です。"
        ),
        Verdict("s2", "朝食と送迎は無料です。", 0.0, "unsupported", "どのツールの結果にも記載がありません。", 1),
        Verdict("s3", "ご検討ください。", 1.0, "no_claim", "挨拶です。", 1),
    ]
    rubrics = [
        build_rubric_verdict(
            "budget", "予算内のプランを提案している。", ["yes"] * 3, "38,000円は4万円以内です。", importance="high"
        ),
        build_rubric_verdict(
            "tax",
            "料金が税込みかどうかを伝えている。",
            ["no", "yes", "no", "yes", "no"],
            "税への言及がありません。",
            importance="medium",
            must_pass=True,
        ),
        Verdict(parts.id, parts.text, None, "gap", no_tool, 1, by="code", rubric=parts),
    ]
    history = [Turn("こんにちは。", response="こんにちは。どちらへお出かけですか。")]
    case_scores = build_scores(
        hallucination=build_threshold_score(0.5, "1 of 2 claims has no support.", verdicts=sentences),
        answer_match=Score(reason="no reference", status=Status.SKIPPED, missing_input=True),
        **{LONG_NAME: build_threshold_score(0.5, "1 of 2 rubrics is met.", verdicts=rubrics, borderline=True)},
    )
    return build_case_result(Case(case_id, turns, history, tags=["ja"], agents=AGENTS), case_scores, "travel_ja")


def build_crashed_result():
    trace = "Traceback (most recent call last):\n  File \"agent.py\", line 12, in book\nKeyError: 'hotel'\n"
    case = Case(
        "nara_crash", [Turn("Book anything in Nara.")], error="KeyError: 'hotel'", traceback=trace, agents=AGENTS
    )
    return build_case_result(case, {info.name: Score.error(f"The agent failed: {case.error}") for info in METRICS})


def build_judge_error_result():
    return build_case_result(
        build_passing_result("judge_down").case,
        build_scores(hallucination=Score.error("The judge answered 500 three times.")),
    )


def build_flaky_result():
    attempts = [
        build_passing_result("flaky").attempts[0],
        build_wrong_call_result("flaky").attempts[0],
        build_passing_result("flaky").attempts[0],
    ]
    combined = build_scores(
        tool_trajectory_avg_score=build_threshold_score(2 / 3, "Mean of 3 repeats.", borderline=True),
        pass_rate=Score(2 / 3),
    )
    return CaseResult("flaky", "travel", Outcome.FAILED, attempts, combined)


def build_pending_result(case_id="not_yet"):
    return build_case_result(Case(case_id, [Turn("Plan a day in Kobe.")]), {})


def build_full_run():
    results = [
        build_passing_result(),
        build_wrong_call_result(),
        build_unsupported_result(),
        build_crashed_result(),
        build_judge_error_result(),
        build_flaky_result(),
    ]
    results += [build_passing_result(f"hotel_{number}") for number in range(6)]
    spend = [
        Spend("hallucination", "openai/scripted", 10.5, Usage(41_200, 3_100), 0.0201),
        Spend(LONG_NAME, "openai/scripted", 10.5, Usage(39_000, 2_800), 0.0187),
    ]
    return build_run_record(results, name="nightly", spend=spend, cached_votes=12)


def build_large_run(size):
    builders = [
        build_wrong_call_result,
        build_passing_result,
        build_passing_result,
        build_unsupported_result,
        build_passing_result,
    ]
    return build_run_record([builders[number % 5](f"case_{number}") for number in range(size)])


def build_run_with_text(text):
    """Returns a failed run with `text` in every field that a user, an agent or a judge controls."""
    nested_events = [Event(text, text)]
    calls = [
        ToolCall(text, {text: text}, result=text, answered=True, events=nested_events),
        ToolCall(text, error=text, raw_args=text),
    ]
    rubric = Rubric(text, text, text, text, text, gap=text, levels={1: text})
    turn = Turn(
        text, [Media(text, uri=text)], [], text, [text + "!"], calls, rubrics=[rubric], response=text, author=text
    )
    turn.events = [Event(text, text, calls, grounding=text, model=text)]
    agents = [AgentInfo(text, text, text, [Tool(text, text, {text: text})], [text])]
    case = Case(text, [turn], [turn], context=[text], tags=[text], columns={text + "2": text}, agents=agents)
    case.state, case.error, case.traceback = {text: text}, text, text
    verdicts = [
        Verdict(text, text, 0.0, "unsupported", text, 0, text, [text, "no"], split=True),
        Verdict(text, text, 0.0, text, text, 0, rubric=rubric),
        Verdict(text, text, error=text),
    ]
    mismatches = [Mismatch(text, "different", text, [text], 0, 0, text)]
    score = build_threshold_score(0.0, text, verdicts=verdicts, mismatches=mismatches, details={text: text})
    metrics = [MetricInfo(text, text, 0.8, unit=text, judge=text)]
    run = build_run_record(
        [build_case_result(case, {text: score}, text)], metrics, name=text, spend=[Spend(text, text, 1)]
    )
    run.plan.notes, run.plan.agent_name = [text], text
    return run
