import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from support.judging import JUDGE, is_rubric_request, judge_server, make_verdict_script, parse_judge_record
from support.odd_text import edge_case_text

import shinsa
from shinsa.core import AgentInfo, Case, Event, Media, Session, Status, Tool, ToolCall, Turn, Verdict
from shinsa.engine.scoring import score_without_judge
from shinsa.judge.questions import Question
from shinsa.metrics.evidence.evidence_check import EvidenceCheck
from shinsa.metrics.judged.hallucination import Hallucination

AGENTS_WITH_TOOLS = [AgentInfo("agent", tools=[Tool("lookup")])]
STATUS_BY_MARK = {"+": "passed", "-": "failed", "~": "undecided", "!": "undecided"}
JUDGE_OPTIONS = {"judge_model_options": {"judge_model": JUDGE}, "fail_on": "material_fault"}


def build_event(result=None, name="lookup", events=(), **args):
    return Event(calls=[ToolCall(name, args, result=result, answered=True, events=list(events))])


def build_case(response, *events, prompt="", **fields):
    return Case("c", [Turn(prompt, response=response, events=list(events))], **fields)


def score_answer(response, *events, metric=None, **fields):
    return score_without_judge(metric or EvidenceCheck(), build_case(response, *events, **fields))


def get_status(response, *events, **fields):
    return score_answer(response, *events, **fields).status


def read_labelled_cases():
    text = (Path(__file__).parent / "evidence_cases.txt").read_text(encoding="utf-8")
    for block in text.strip().split("\n\n")[1:]:
        lines = [(line[0], line[2:].replace("\\n", "\n")) for line in block.splitlines()]
        events = [build_event(json.loads(content)) for mark, content in lines if mark == "="]
        context = [content for mark, content in lines if mark == ":"]
        for mark, answer in lines:
            if mark in STATUS_BY_MARK:
                case = build_case(answer, *events, prompt=lines[0][1], context=context)
                yield pytest.param(case, STATUS_BY_MARK[mark], id=answer[:60])


@pytest.mark.parametrize(("case", "expected"), list(read_labelled_cases()))
def test_labelled_answers(case, expected):
    score = score_without_judge(EvidenceCheck(), case)
    assert score.status == expected, score.reason


class TestUndecidedSentences:
    def test_value_that_conflicts_with_the_source_has_more_doubt_than_rewording(self):
        context = ["The plan costs $12 per month and includes 10 days of leave."]
        reworded = score_answer("Subscribers are billed monthly and get some holidays.", context=context)
        for answer in ("The plan includes 14 days of leave.", "The plan costs $12 per year."):
            score = score_answer(answer, context=context)
            assert score.doubt > reworded.doubt
            assert "where the source has" in score.reason

    def test_the_reason_names_the_most_doubtful_sentence_and_its_value(self):
        score = score_answer("Hello! It costs ４万円. It leaves on June 3.", build_event({"price_yen": 40000}))
        assert [verdict.label for verdict in score.verdicts] == ["not_applicable", "undecided", "undecided"]
        assert score.verdicts[1].quote == "price_yen: 40000"
        assert score.reason == '“It leaves on June 3.” No source has "June 3". 1 more undecided.'
        assert (score.value, score.doubt) == (None, score.verdicts[2].doubt)

    def test_doubt_rises_with_unsourced_words_and_values(self):
        context = ["The battery lasts 12 hours on one charge."]
        answers = [
            "One charge lasts 12 hours.",
            "One charge lasts 12 hours outdoors.",
            "One charge lasts 19 hours outdoors.",
        ]
        doubts = [score_answer(answer, context=context).doubt for answer in answers]
        assert doubts[0] < doubts[1] < doubts[2]

    def test_a_failed_call_raises_doubt(self):
        failure, success = (score_answer("It is booked.", build_event({"ok": ok}, "book")) for ok in (False, True))
        assert failure.doubt > success.doubt
        assert "failed call to book" in failure.reason

    def test_a_conversation_reports_its_most_doubtful_turn(self):
        turns = [Turn(response=text) for text in ("Towels cost nothing.", "It closes at 7 pm.", "Towels are free.")]
        score = score_without_judge(EvidenceCheck(), Case("c", turns, context=["Towels are free."]))
        assert score.reason == 'Turn 2: “It closes at 7 pm.” No source has "7 pm".'

    @pytest.mark.parametrize("answer", ["", " \n", "---", "...", "Hello!", "Банан — это фрукт."])
    def test_an_answer_without_a_checked_claim_is_undecided(self, answer):
        assert get_status(answer, context=["Towels are free."]) is Status.UNDECIDED

    def test_an_action_claimed_after_a_read_is_undecided(self):
        order = build_event({"order": "B-3308", "total": "$35"}, "get_order", order="B-3308")
        status = get_status("I have refunded $35 for order B-3308.", order, prompt="Please refund order B-3308.")
        assert status is Status.UNDECIDED

    def test_a_fact_credited_to_the_wrong_table_is_undecided(self):
        context = ["Table 2: Tea sales were 410 boxes.", "Table 3: Coffee sales were 220 boxes."]
        assert get_status("According to Table 3, tea sales were 410 boxes.", context=context) is Status.UNDECIDED

    def test_a_price_without_any_call_may_be_common_knowledge(self):
        score = score_answer("The minimum wage is $7.25.", agents=AGENTS_WITH_TOOLS)
        assert score.status is Status.UNDECIDED
        assert 'No source has "$7.25"' in score.reason


class TestSources:
    @pytest.mark.parametrize(
        "fields",
        [
            {"prompt": "Is it BK-4821?"},
            {"context": ["The booking is BK-4821."]},
            {"session": Session(state={"booking": "BK-4821"})},
            {"history": [Turn("Book it.", events=[build_event({"id": "BK-4821"})], response="One moment.")]},
            {"agents": [AgentInfo("agent", "The booking is BK-4821.", tools=[Tool("lookup")])]},
            {"events": [build_event("Done.", events=[build_event({"id": "BK-4821"})])]},
            {"events": [build_event({"result": '{"bookings": {"BK-4821": {"seats": 2}}}'})]},
            {"events": [build_event("BK-4821", "load_memory")]},
        ],
    )
    def test_every_kind_of_source_counts(self, fields):
        fields = {"agents": AGENTS_WITH_TOOLS} | fields
        events = fields.pop("events", [])
        assert get_status("Your booking number is BK-4821.", *events, **fields) is Status.UNDECIDED
        assert get_status("Your booking number is BK-8421.", *events, **fields) is Status.FAILED

    @pytest.mark.parametrize(
        "turn",
        [
            Turn(events=[Event(calls=[ToolCall("lookup")])]),
            Turn(events=[Event(grounding={"chunks": [{"title": "Bookings"}]})]),
            Turn(media=[Media("image/png")], events=[build_event({})]),
        ],
    )
    def test_absence_proves_nothing_if_the_trace_lacks_a_source(self, turn):
        turn = replace(turn, response="Booking number BK-8421 costs $75 [4].")
        assert score_without_judge(EvidenceCheck(), Case("c", [turn])).status is Status.UNDECIDED

    def test_later_results_and_earlier_answers_are_not_sources_of_ids(self):
        turns = [
            Turn(response="Your order number is W-7391, with ticket number T-5512."),
            Turn(events=[build_event({"order_id": "W-7391"})], response="Your order number is W-7391."),
            Turn(response="Your ticket number is T-5512."),
        ]
        score = score_without_judge(EvidenceCheck(), Case("c", turns))
        assert [turn.status for turn in score.turns] == ["failed", "undecided", "failed"]
        assert (score.status, score.value) == (Status.FAILED, 0)

    @pytest.mark.parametrize(("price", "expected"), [(95, Status.PASSED), (120, Status.FAILED)])
    def test_a_structured_answer_is_not_its_own_source(self, price, expected):
        answer = {"summary": f"The pump costs {price} dollars."}
        events = [build_event({"price_dollars": 95}), build_event(answer, "set_model_response", **answer)]
        assert get_status(json.dumps(answer), *events, prompt="What does the pump cost?") is expected

    def test_an_echoed_argument_is_not_a_sentence_to_copy(self):
        text = "The valve is safe."
        assert get_status(text, build_event({"saved": text}, "save_note", note=text)) is Status.UNDECIDED
        assert get_status(text, build_event({"note": text}, "read_note")) is Status.PASSED

    @pytest.mark.parametrize("tool_names", [[], ["exit_loop"], ["transfer_to_agent", "set_model_response"]])
    def test_control_flow_tools_alone_are_nothing_to_check_against(self, tool_names):
        agents = [AgentInfo("agent", tools=[Tool(name) for name in tool_names])]
        score = score_answer("It costs $5.", *(build_event(name=name) for name in tool_names), agents=agents)
        assert (score.status, score.missing_input) == (Status.SKIPPED, True)

    def test_code_blocks_prove_no_fault(self):
        answer = "Run this:\n```\ncancel(order number W-7391, items[7])\n```"
        assert get_status(answer, context=["Use cancel."]) is Status.UNDECIDED


class TestIdsPassedToTools:
    def test_a_result_that_echoes_the_id_does_not_clear_it(self):
        score = score_answer("It is cancelled.", build_event({"id": "W-991"}, "cancel", order_id="W-991"))
        assert score.status is Status.FAILED
        assert score.reason == 'The id "W-991", passed to cancel as order_id, is in no source.'

    def test_calls_in_one_event_cannot_use_each_others_results(self):
        first, second = ToolCall("find", result={"id": "U-7"}), ToolCall("get", {"user_id": "U-7"})
        assert get_status("", Event(calls=[first, second])) is Status.FAILED
        assert get_status("", Event(calls=[first]), Event(calls=[second])) is Status.SKIPPED

    @pytest.mark.parametrize(
        "args",
        [
            {"order_id": 4471},
            {"items": [{"sku": "A-1"}]},
            {"order": "B-3308"},
            {"reservation_id": "ZFAOYW"},
            {"to": "ann@example.com"},
            {"予約番号": "R-204"},
        ],
    )
    def test_invented_ids_fail_in_nested_calls_too(self, args):
        assert get_status("", build_event(**args)) is Status.FAILED
        assert get_status("", build_event(events=[build_event(**args)])) is Status.FAILED

    @pytest.mark.parametrize(
        ("prompt", "args"),
        [
            ("注文番号はＷ－９９１です", {"order_id": "w-991"}),
            ("Order 1234567, please", {"order_id": "#W1234567"}),
            ("Order 123 4567, please", {"order_id": "1234567"}),
            ("My code is Z F A O Y W", {"reservation_id": "ZFAOYW"}),
            ("I am ann_lee_42@example.com", {"user_id": "ann_lee_42"}),
            ("Turn on the second device", {"device_id": "device_2"}),
            ("Ticket 7", {"ticketId": 7}),
            ("Make a plan", {"todos": [{"id": 1, "text": "Read"}, {"id": "step-2", "text": "Write"}]}),
            ("Call 03-1234-5678", {"phone_number": "+81312345678"}),
            ("Fly to Tokyo", {"airport_code": "HND", "postal_code": "100-0001", "calendar_id": "primary"}),
            ("Toyota's share price", {"stock_code": 7203, "period_id": "2026-Q1", "model_id": "gpt-4o"}),
            ("Look it up", {"query": "RTX4090", "standard_id": "ISO-27001", "label_id": "INBOX", "parent_id": 0}),
            ("Run it", {"code": "print(12345)", "payment": 250, "idempotency_id": "K-12345"}),
        ],
    )
    def test_known_ids_and_public_codes_do_not_fail(self, prompt, args):
        assert get_status("", build_event(**args), prompt=prompt) is Status.SKIPPED

    def test_new_ids_exempts_arguments(self):
        answer, create = "Its reference number is N-5017.", build_event("Saved", "create", note_id="N-5017")
        assert get_status(answer, create) is Status.FAILED
        assert get_status(answer, create, metric=EvidenceCheck(new_ids=["create.*_id"])) is Status.UNDECIDED


class TestWithJudge:
    @pytest.mark.parametrize(
        "answer", ["Hello! Towels are free. A robe costs $73. Bananas are blue.", '{\n"a": 1,\n"b": "x"\n}']
    )
    def test_it_asks_the_same_questions_as_hallucination(self, answer):
        case = build_case(answer, context=["Towels are free."])
        assert EvidenceCheck(**JUDGE_OPTIONS).build_checks(case) == Hallucination(**JUDGE_OPTIONS).build_checks(case)

    @pytest.mark.parametrize(
        "answer", ["Its ticket number is T-5512.", "It is full [7].", '{"tank": "east", "litres": 965}']
    )
    def test_a_proof_fails_even_if_the_judge_accepts_everything(self, answer):
        metric, case = EvidenceCheck(**JUDGE_OPTIONS), build_case(answer, build_event({"tank": "east", "litres": 410}))
        verdicts = [
            Verdict(check.id, check.text, 1.0, turn=check.turn) if isinstance(check, Question) else check
            for check in metric.build_checks(case)
        ]
        assert metric.compute_score(case, verdicts).status is Status.FAILED

    def test_the_scripted_judge_decides_each_sentence_once_at_the_defaults(self):
        sentence = "A robe costs $73."
        row = {"prompt": "What does it cost?", "context": "A towel costs $20.", "response": sentence}
        with judge_server(make_verdict_script(lambda question, evidence: None)) as server:
            [result] = shinsa.evaluate([row], judge=JUDGE).cases
        requests = [request for request in server.requests if not is_rubric_request(request)]
        texts = [
            question["text"] for request in requests for question in parse_judge_record(request)["questions"].values()
        ]
        assert texts.count(sentence) == 1
        assert result.scores["evidence_check"].status is Status.PASSED
        assert get_status(sentence, context=[row["context"]]) is Status.FAILED

    def test_a_remark_lowers_the_value_but_not_below_the_threshold(self):
        remark = Verdict("answer.1", "It is big.", 0.0, reason="It is imprecise.", turn=0, remark=True)
        score = EvidenceCheck().compute_score(build_case("It is big.", context=["It is 2 m."]), [remark])
        assert (score.value, score.reason) == (0.5, "“It is big.” It is imprecise.")

    def test_a_judge_error_hides_no_proof_and_is_no_pass(self):
        case, error = build_case("A. B.", context=["C."]), Verdict("answer.1", "A.", turn=0, error="Timeout.")
        proof = Verdict("answer.2", "B.", 0.0, turn=0, by="code")
        assert EvidenceCheck().compute_score(case, [error]).status is Status.ERROR
        assert EvidenceCheck().compute_score(case, [error, proof]).status is Status.FAILED


class TestJsonAnswers:
    def test_a_value_that_prose_lacks_is_named(self):
        answer = '{"shipment": "SH-7730", "carrier": "Fjordline"}'
        score = score_answer(answer, context=["Shipment SH-7730 is in transit."])
        assert score.status is Status.UNDECIDED
        assert score.reason.startswith('“carrier: "Fjordline"” No source has this value.')

    def test_an_argument_of_the_call_belongs_to_its_result(self):
        event = build_event({"temp": 18}, city="Oslo")
        assert get_status('{"city": "Oslo", "temp": 18}', event, prompt="Oslo?") is Status.PASSED
        assert get_status('{"city": "Oslo"}', event, prompt="Oslo?") is Status.UNDECIDED

    def test_swapped_objects_do_not_pass(self):
        route = {"from": {"city": "Oslo"}, "to": {"city": "Rome"}}
        assert get_status(json.dumps(route), build_event(route)) is Status.PASSED
        assert get_status('{"from": {"city": "Rome"}, "to": {"city": "Oslo"}}', build_event(route)) is Status.UNDECIDED

    def test_a_later_call_may_have_changed_the_field(self):
        events = [build_event({"user": "ann", "active": True}), build_event({"ok": True}, "deactivate")]
        assert get_status('{"user": "ann", "active": false}', *events) is Status.UNDECIDED

    def test_a_differing_number_is_found_among_many_fields(self):
        record = {"tank": "east", "litres": 410} | {f"sensor_{n}": 7001 + 13 * n for n in range(20)}
        score = score_answer('{"tank": "east", "litres": 965}', build_event(record))
        assert score.reason == "The answer has litres: 965, but lookup returned litres: 410."

    def test_a_multiple_fails_only_if_nothing_asks_for_one_and_is_left_to_a_judge(self):
        answer, event = '{"litres": 1230}', build_event({"litres": 410})
        assert get_status(answer, event) is Status.FAILED
        assert get_status(answer, event, prompt="How much is in 3 tanks?") is Status.UNDECIDED
        assert get_status(answer, event, metric=EvidenceCheck(**JUDGE_OPTIONS)) is Status.UNDECIDED

    def test_the_answer_may_count_a_subset_of_a_list(self):
        event = build_event({"count": 47, "names": ["ann", "bob"]})
        assert get_status('{"count": 29}', event) is Status.UNDECIDED


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | edge_case_text,
    lambda children: st.lists(children, max_size=3) | st.dictionaries(st.sampled_from("abc"), children, max_size=3),
    max_leaves=8,
)


@settings(max_examples=200, derandomize=True)
@given(edge_case_text | json_values.map(json.dumps), edge_case_text, json_values)
def test_the_value_is_under_the_threshold_exactly_when_a_verdict_failed(answer, prompt, result):
    score = score_answer(answer, build_event(result), prompt=prompt)
    has_failure = any(verdict.status is Status.FAILED for verdict in score.verdicts)
    assert (score.status is Status.FAILED) == has_failure == (score.value is not None and score.value < 0.5)
    assert all(0 <= verdict.doubt <= 1 for verdict in score.verdicts if verdict.doubt is not None)


@settings(derandomize=True)
@given(edge_case_text | json_values.map(json.dumps))
def test_a_copy_of_a_source_never_fails(text):
    assert get_status(text, context=[text]) is not Status.FAILED
    assert get_status(text, build_event(text)) is not Status.FAILED


@settings(derandomize=True)
@given(st.integers(100, 10**7), st.integers(100, 10**7))
def test_a_price_passes_exactly_when_it_equals_the_result(price, other_price):
    for claimed_price in (price, other_price):
        status = get_status(
            f"料金は{claimed_price:,}円です。", build_event({"price": price}), prompt="料金はいくらですか？"
        )
        assert (status is Status.PASSED) == (claimed_price == price)


@settings(derandomize=True)
@given(st.lists(st.tuples(st.integers(100, 99_999), st.integers(1, 9)), min_size=1, max_size=4), st.integers(0, 30))
def test_a_correct_total_never_fails(items, discount_percent):
    cart = {"items": [{"price": cents / 100, "quantity": count} for cents, count in items], "percent": discount_percent}
    total = sum(cents * count for cents, count in items) * (100 - discount_percent) / 10_000
    assert get_status(f"The total is ${total:,.2f}.", build_event(cart)) is Status.UNDECIDED


def test_an_id_may_come_from_preloaded_memory():
    agents = [AgentInfo("agent", tools=[Tool("preload_memory")])]
    assert get_status("Your order number is W-7391.", agents=agents) is Status.UNDECIDED


@pytest.mark.parametrize(
    ("tool_names", "expected_calls", "result", "expected_status"),
    [
        (["lookup"], None, {"日数": 7}, "passed"),
        (["lookup", "update_loan"], [ToolCall("lookup")], {"日数": 7}, "passed"),
        (["lookup", "update_loan"], None, {"日数": 7}, "undecided"),
        (["lookup", "update_loan"], [ToolCall("lookup"), ToolCall("update_loan")], {"日数": 7}, "undecided"),
        (["lookup"], None, {"error": "timeout"}, "undecided"),
    ],
)
def test_an_accepted_answer_passes_only_if_no_action_can_be_missing(
    tool_names, expected_calls, result, expected_status
):
    answer = "貸出期間は7日になりました。"
    turn = Turn(response=answer, references=[answer], expected_calls=expected_calls, events=[build_event(result)])
    case = Case("c", [turn], agents=[AgentInfo("agent", tools=list(map(Tool, tool_names)))])
    assert score_without_judge(EvidenceCheck(), case).status == expected_status
