from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.calls import build_tool_call, build_turn_with_calls, read_jsonl
from support.judging import JUDGE, judge_server, make_verdict_script, parse_judge_record

import shinsa
from shinsa.core import AgentInfo, Case, Event, Tool, ToolCall
from shinsa.engine.scoring import score_without_judge
from shinsa.formats.messages.openai_chat import read_messages
from shinsa.metrics.tools.argument_proofs import is_proven_different
from shinsa.metrics.tools.effects import classify_tool, has_failed, may_have_failed
from shinsa.metrics.tools.effects_match import QUESTION_TEXT, EffectsMatch

NAMES = {
    "read": """get_user_details getOrder ListAllAirports mcp__github__search_issues orders.get web_search think
        calculate get_refund check_inventory transfer_to_agent transfer_to_human_agents load_memory read_file
        book_search Hotels_4_SearchHotel ホテル検索 注文履歴取得""",
    "write": """book_flight cancelOrder send_certificate return_items transfer_money search.delete update_status book
        issue_refund add_to_cart create_return 予約取消 予約を削除""",
    "unknown": """top_days frobnicate weather order_status order_pizza exchange_rate book_reviews return_policy add
        cancel_policy update_history get_or_create_user search_and_book search_replace check_in checkout list_add_item
        list_item_for_sale execute_sql export_report yoyaku 予約 予約して一覧 x1""",
}


@pytest.mark.parametrize("kind", NAMES)
def test_only_an_unambiguous_name_gives_the_kind(kind):
    assert [name for name in NAMES[kind].split() if classify_tool(name) != kind] == []


@pytest.mark.parametrize(
    "result",
    [
        *["Error: no seats", "ValueError: x", "ERROR", "Failed to book", "Error executing tool book: x"],
        *["エラー：満席です", "【エラー】満席", "予約に失敗しました。", "満席のため予約できませんでした"],
        *[{"error": "x"}, '{"status": "error"}', {"success": False}, {"isError": True}, {"status_code": 404}],
        *[{"result": "Error: x"}, {"result": {"ok": False}}, {"ステータス": "失敗"}, {"status": "error", "id": 1}],
    ],
)
def test_failures(result):
    assert has_failed(ToolCall("book", result=result))


@pytest.mark.parametrize(
    "result",
    [
        *[None, [], "Booked", "Error report filed", "エラーなし", "予約しましたが、メール送信に失敗しました。"],
        *[{"error": None}, {"errors": []}, {"error": "none"}, {"status": "rejected"}, {"status": "failed"}],
        *[{"status": "success", "errors": ["mail"]}, {"id": 1, "message": "Error: x"}, {"result": 500}],
    ],
)
def test_successes(result):
    assert not has_failed(ToolCall("update_job", {"status": "failed"}, result=result))


@pytest.mark.parametrize(
    "result",
    ["Cannot be undone. Booked.", "Sorry, sold out", "変更はできません。予約を確定しました。", {"status": "rejected"}],
)
def test_the_wording_of_a_refusal_proves_nothing(result):
    booking = ToolCall("book", result=result)
    assert (has_failed(booking), may_have_failed(booking)) == (False, True)


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        *[(3860, 3680), (True, False), (2, "3"), ("West", "East"), ("economy", "basic_economy"), ("図書費", "交通費")],
        *[("LW-1", "LW-2"), ("gift_card_1", "paypal_1"), ("A007", "A7"), ("-5", "5"), ("12 Oak St", "14 Oak St")],
        *[("2026-03-06", "2026-06-03"), ("2026-06-08 10:00", "2026-06-08 11:00"), ("6月8日", "6月9日")],
        *[([1, 2], [1, 3]), ([1], [1, 1]), ([{"id": 1}], [{"id": 2, "to": "x"}])],
    ],
)
def test_a_different_id_number_date_or_label_is_proven(expected, actual):
    assert is_proven_different("value", expected, actual)


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        *[(2, "2"), (1200, "1,200"), (30, "$30.00"), (True, "true"), ("West", "west"), ("CA", "California")],
        *[
            ("Tokyo", "東京"),
            ("東京", "東京都"),
            ("New York", "NYC"),
            ("箱が壊れていた", "破損していました"),
            ("x", None),
        ],
        *[("2026-06-08", "2026/6/8"), ("2026/6/8", "8/6/2026"), ("2026-06-08", "2026-06-08T00:00"), ("14:00", "2pm")],
        *[("090-1234-5678", "+819012345678"), ([1, 2], [2, 1]), ({"id": 1}, {"id": 1, "to": "x"}), ("a", ["a"])],
    ],
)
def test_free_text_and_other_notations_prove_nothing(expected, actual):
    assert not is_proven_different("value", expected, actual)


def test_argument_name_and_schema_distinguish_free_text_from_labels():
    assert not is_proven_different("memo", "taxi", "cab")
    assert is_proven_different("reason", "too late", "by mistake", {"enum": ["too late", "by mistake"]})


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text("aA 01-+:.,あ東", max_size=6),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(st.sampled_from(["id", "note"]), children),
    max_leaves=5,
)


@given(JSON_VALUES, JSON_VALUES)
def test_a_proof_is_symmetric_and_never_holds_for_equal_values(first, second):
    assert not is_proven_different("value", first, first)
    assert is_proven_different("value", first, second) == is_proven_different("value", second, first)


BOOK, PAY, SEARCH, UNKNOWN = (
    build_tool_call("book", n=2),
    build_tool_call("pay"),
    build_tool_call("search"),
    build_tool_call("top_days", n=1),
)
REFUSED = ToolCall("book", {"n": 2}, error="sold out")
MAYBE_REFUSED = ToolCall("book", {"n": 2}, result="Sorry, try later")
NOTED, REWORDED = (
    build_tool_call("book", n=2, note="Window seat"),
    build_tool_call("book", n=2, note="Would like to sit by the window"),
)


def score_effects(expected, actual, **options):
    return score_without_judge(EffectsMatch(**options), Case("c", [build_turn_with_calls(expected, actual)]))


@pytest.mark.parametrize(
    ("source", "expected_id", "actual_id", "status"),
    [
        (ToolCall("create_cart", result={"id": "C-902"}), "C-101", "C-902", "undecided"),
        (ToolCall("create_cart", result={"cart": {"cartId": 902}}), 101, 902, "undecided"),
        (ToolCall("create_cart", result="Created cart C-902."), "C-101", "C-902", "undecided"),
        (ToolCall("create_cart", result={"id": "C-902"}), "C-101", "C-903", "failed"),
        (ToolCall("create_cart", result={"id": "C-902", "size": 5}), 4, 5, "failed"),
        (ToolCall("create_cart", result={"ids": ["C-101", "C-902"]}), "C-101", "C-902", "failed"),
        (ToolCall("list_carts", result=[{"id": "C-902"}]), "C-101", "C-902", "failed"),
    ],
)
def test_id_generated_during_the_run_proves_nothing(source, expected_id, actual_id, status):
    expected = [build_tool_call(source.name), build_tool_call("add_item", cart_id=expected_id)]
    assert score_effects(expected, [source, build_tool_call("add_item", cart_id=actual_id)]).status == status


@pytest.mark.parametrize(
    ("name", "expected_value", "actual_values", "status"),
    [
        ("quantity", 2, [1, 1], "undecided"),
        ("quantity", 3, [1, 1], "failed"),
        ("line", 2, [1, 1], "failed"),
        ("skus", ["A-1", "B-2"], [["B-2"], ["A-1"]], "undecided"),
        ("skus", ["A-1", "B-2"], [["B-2"], ["A-3"]], "failed"),
    ],
)
def test_total_split_over_calls_proves_nothing(name, expected_value, actual_values, status):
    actual = [ToolCall("add_to_cart", {name: value}) for value in actual_values]
    assert score_effects([ToolCall("add_to_cart", {name: expected_value})], actual).status == status


@pytest.mark.parametrize(
    ("expected", "actual", "status"),
    [
        ([SEARCH, BOOK, PAY], [PAY, build_tool_call("search", q=1), REFUSED, BOOK], "passed"),
        ([SEARCH, UNKNOWN], [UNKNOWN, SEARCH, SEARCH], "passed"),
        ([], [], "passed"),
        ([], [SEARCH, REFUSED], "skipped"),
        ([SEARCH], [], "undecided"),
        ([SEARCH], [build_tool_call("search", q=1)], "undecided"),
        ([BOOK], [BOOK, BOOK], "failed"),
        ([BOOK], [build_tool_call("book", n=3)], "failed"),
        ([BOOK], [UNKNOWN], "failed"),
        ([BOOK], [BOOK, UNKNOWN], "undecided"),
        ([UNKNOWN], [build_tool_call("top_days", n=2)], "undecided"),
        ([NOTED], [REWORDED], "undecided"),
        ([BOOK], [NOTED], "undecided"),
        ([NOTED], [build_tool_call("book", n=3, note="By the window")], "failed"),
        ([NOTED], [REWORDED, PAY], "failed"),
        ([BOOK], [MAYBE_REFUSED], "undecided"),
        ([NOTED], [MAYBE_REFUSED, REWORDED], "undecided"),
        ([BOOK], [ToolCall("expert", events=[Event(calls=[BOOK])])], "passed"),
        ([], [ToolCall("search_agent", events=[Event(calls=[BOOK])])], "failed"),
        ([build_tool_call("expert")], [ToolCall("expert", events=[Event(calls=[BOOK])])], "passed"),
    ],
)
def test_statuses_without_a_judge(expected, actual, status):
    assert score_effects(expected, actual).status == status


@pytest.mark.parametrize(
    ("expected", "actual", "options", "status"),
    [
        ([], [UNKNOWN], {"effects": "top_*"}, "failed"),
        ([BOOK], [BOOK, UNKNOWN], {"effects": "book"}, "passed"),
        ([SEARCH], [], {"pass_if_unchanged": True}, "passed"),
        ([NOTED], [REWORDED], {"args_matcher": {"per_arg_matchers": {"note": "ignore"}}}, "passed"),
        ([NOTED], [REWORDED], {"args_matcher": {"default_matcher": "exact"}}, "failed"),
        ([BOOK], [NOTED], {"args_matcher": {"allow_extra_args": False}}, "failed"),
    ],
)
def test_an_option_settles_what_is_undecided(expected, actual, options, status):
    assert score_effects(expected, actual, **options).status == status


def test_a_failure_gives_the_step_among_all_calls():
    reason = score_effects([SEARCH, BOOK], [REFUSED]).reason
    assert reason == 'Step 2 (book): expected a call with {"n":2}, got none. Tried but failed: book.'
    assert score_effects([], [SEARCH, SEARCH, PAY]).mismatches[0].step == 2


def test_an_undecided_reason_names_the_tool_and_the_option():
    assert "Whether top_days changes state is not known. Set the `effects`" in score_effects([], [UNKNOWN]).reason


@pytest.mark.parametrize(
    ("conversation_calls", "turn_calls", "status"),
    [([NOTED], [REWORDED], "undecided"), ([REWORDED], [NOTED], "undecided"), ([NOTED], [PAY], "failed")],
)
def test_the_worse_of_the_conversation_and_its_turns_counts(conversation_calls, turn_calls, status):
    case = Case(
        "c",
        [build_turn_with_calls(turn_calls, [REWORDED]), build_turn_with_calls([], [])],
        expected_calls=conversation_calls,
    )
    assert score_without_judge(EffectsMatch(), case).status == status


def build_row(case_id, args):
    return {
        "id": case_id,
        "prompt": f"Book two seats ({case_id}).",
        "response": "Booked.",
        "reference": "It is booked.",
        "reference_trajectory": [{"name": "book", "arguments": NOTED.args}],
        "tool_calls": [{"name": "book", "arguments": args, "result": "Booking 7"}],
    }


@pytest.mark.parametrize(("verdict", "status"), [("yes", "passed"), ("no", "failed")])
def test_a_scripted_judge_settles_free_text_and_is_not_asked_about_a_proof(verdict, status):
    rows = [build_row("reworded", REWORDED.args), build_row("wrong", {"n": 3, "note": "By the window"})]
    with judge_server(make_verdict_script(lambda question, _: verdict)) as server:
        run = shinsa.evaluate(rows, ["effects_match"], judge=JUDGE, votes=1)
    assert [case.status for case in run.cases] == [status, "failed"]
    [request] = server.requests
    assert parse_judge_record(request)["questions"]["q1"]["actual_calls"][0]["result"] == "Booking 7"


def test_its_question_shares_the_request_of_the_reference():
    with judge_server() as server:
        shinsa.evaluate([build_row("a", REWORDED.args)], ["effects_match", "final_response_match"], judge=JUDGE)
    [request] = server.requests
    assert QUESTION_TEXT in [question["text"] for question in parse_judge_record(request)["questions"].values()]


def test_globs_override_hints_which_override_names():
    agents = [AgentInfo("root", tools=[Tool("search", read_only=False), Tool("pay", read_only=True)])]
    case = Case("c", [build_turn_with_calls([], [SEARCH, PAY])], agents=agents)
    assert "changing state: search. Free to call: pay." in EffectsMatch().list_notes([case])[0]
    split, typo = EffectsMatch(effects=["p*", "serch"]).list_notes([case])
    assert "changing state: pay. Free to call: search." in split
    assert "Did you mean 'search'" in typo


def test_adk_turn_without_calls_expects_no_change_only_if_the_case_specifies_calls():
    case = Case("c", [build_turn_with_calls(None, [BOOK], calls_implied=True)])
    assert EffectsMatch().compute_score(case, []).missing_input
    assert EffectsMatch().list_notes([case]) == []
    case.turns.append(build_turn_with_calls([BOOK], [BOOK]))
    assert EffectsMatch().compute_score(case, []).value == 0.5


def test_it_predicts_the_rewards_of_tau_airline(shared):
    counts = Counter()
    for row in read_jsonl(shared / "data" / "tau_airline.jsonl"):
        expected = [ToolCall(call["name"], call["arguments"]) for call in row["expected_calls"]]
        case = Case(row["id"], read_messages(row["messages"])[1], expected_calls=expected)
        counts[bool(row["label"]), score_without_judge(EffectsMatch(), case).status] += 1
    assert counts[True, "failed"] + counts[False, "passed"] <= 0.03 * counts.total()
    assert counts[True, "passed"] + counts[False, "failed"] >= 0.75 * counts.total()


def test_no_right_support_answer_fails_and_wrong_writes_are_proven(shared):
    path = shared / "data" / "support.jsonl"
    failures = {case.id for case in shinsa.evaluate(path, ["effects_match"]).cases if case.status == "failed"}
    assert failures.isdisjoint(row["id"] for row in read_jsonl(path) if row["good"])
    assert failures >= {row["id"] for row in read_jsonl(path) if "The write call" in row["why"]} != set()
