import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.calls import build_turn_with_calls

from shinsa.core import Case, InputError, Turn
from shinsa.metrics.checks import CHECK_GUIDE, CHECK_SCHEMA, parse_check, parse_generated_check
from shinsa.metrics.checks.check import KINDS


def run_check(text, kind, values=(), **bounds):
    case = Case("c", [Turn(response=text)])
    return parse_check({"kind": kind, "values": list(values), **bounds}).run(case, case.turns[0])


@pytest.mark.parametrize(
    ("kind", "values", "text", "count"),
    [
        ("words", [], "- Don't stop—it's well-known : $3.50", 5),
        ("characters", [], " 東京へ、\r\n行く。\n", 7),
        ("sentences", [], "# Title\nDear Dr. Li,\nIt is 3.5 km. 行く？ Bye", 3),
        ("paragraphs", [], "a\nb\n\n***\n\nc\n \nd", 3),
        ("lines", [], "a\n\nb", 2),
        ("bullets", [], "**a**\n* b\n・c\n---\n```\n- d\n```", 2),
        ("bullets", ["*"], "* a\n- b\n**c**", 1),
        ("highlights", ["《"], "*a* 《b》", 1),
        ("numbered_items", [], "1. a\n２．b\n3.5 kg", 2),
        ("headings", [], "# a\n#tag\n## b", 2),
        ("highlights", [], "*a* **b** 《c》 2 * 3 * 4 snake_case_name", 3),
        ("placeholders", [], "[name] ［住所］ [link](x)", 2),
        ("capital_words", [], "OK, NASA's NEW 42 rocket", 2),
        ("kanji", [], "人々が行く", 3),
        ("occurrences", ["cat"], "Cats concatenate ＣＡＴの", 2),
        ("letters", ["a"], "Banana A", 4),
        ("sections", ["Section"], "SECTION 1\nSection 2, as in section 1. This section is long.", 2),
        ("sections", ["章"], "第１章 文章\n第二章", 2),
        ("parts", ["***"], "a\n***\nb\n***", 2),
    ],
)
def test_counts(kind, values, text, count):
    passed, reason = run_check(text, kind, values, at_least=count, at_most=count)
    assert passed, reason
    assert reason.endswith(f": {count} (required: exactly {count}).")
    assert not run_check(text, kind, values, at_least=count + 1)[0]
    assert not run_check(text, kind, values, at_most=count - 1)[0]


@pytest.mark.parametrize(
    ("kind", "values", "passing_input", "failing_input"),
    [
        ("contains", ["book", "東京"], "東京をBooked", "東京 facebook"),
        ("contains", ["500"], "500円", "15000円"),
        ("contains", ["(a+)+$"], "(a+)+$", "aaa"),
        ("contains_any", ["yes", "no"], "No.", "Nothing"),
        ("excludes", ["can", ","], "a candle", "a, b"),
        ("excludes", [","], "はい、そう", "はい，そう"),
        ("starts_with", ["Yes"], "**Yes**, it is", "Yesterday"),
        ("ends_with", ["Any questions?"], '"Done. Any questions?"', "Any questions? Bye"),
        ("equals", ["はい", "いいえ"], "「はい。」", "はい、そうです"),
        ("line_starts_with", ["P.S."], "Bye\n**P. S.** Hi", "No P.S. here"),
        ("paragraphs_start_with", ["", "Then"], "a\n\nThen b", "Then b"),
        ("sentences_end_with", ["ます"], "# 宣誓\n次のとおり：\n行きます。見ます！", "行きます。見る。"),
        ("json", [], '```json\n{"a": 1}\n```', '{"a": NaN}'),
        ("json", ["a"], '[{"a": 1}]', '{"b": {"a": 1}}'),
        ("lowercase", [], "ok 1", "Ok"),
        ("uppercase", [], "OK 1", "はい"),
        ("only_scripts", ["hiragana"], "らーめん、2はい。", "らーメン"),
        ("no_scripts", ["katakana", "emoji"], "らーめん・1#", "ﾗｰﾒﾝ"),
        ("furigana", [], "東京（とうきょう）へ行（い）く", "東京（とうきょう）へ行く"),
        ("title", [], "# Trip\nText", "Text"),
        ("title", ["<<", ">>"], "<<Trip>>", "<< >>"),
        ("wrapped", ['"'], "“Hi”", '"'),
    ],
)
def test_conditions(kind, values, passing_input, failing_input):
    assert run_check(passing_input, kind, values)[0]
    assert not run_check(failing_input, kind, values)[0]


@pytest.mark.parametrize(
    ("check", "passing_input", "failing_input"),
    [
        ({"kind": "tool_called", "values": ["a", "b"]}, "ba", "a"),
        ({"kind": "tool_not_called", "values": "b"}, "a", "ab"),
        ({"kind": "tool_calls", "values": ["a"], "at_most": 1}, "abb", "aa"),
        ({"kind": "tool_calls", "at_most": 0}, "", "a"),
        ({"kind": "call_order", "values": ["a", "b"]}, "axba", "bab"),
    ],
)
def test_tool_call_checks(check, passing_input, failing_input):
    case = Case("c", [build_turn_with_calls(None, passing_input), build_turn_with_calls(None, failing_input)])
    assert [parse_check(check).run(case, turn)[0] for turn in case.turns] == [True, False]


def test_without_a_turn_all_calls_count():
    case = Case("c", [build_turn_with_calls(None, "a"), build_turn_with_calls(None, "b")])
    assert parse_check({"kind": "call_order", "values": ["a", "b"]}).run(case, None) == (True, 'Called: ["a","b"].')


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ({"kind": "word", "at_most": 1}, "Did you mean 'words'"),
        ({"kind": "words"}, "needs at_most"),
        ({"kind": "words", "at_least": 3, "at_most": 2}, "above at_most"),
        ({"kind": "words", "values": ["a"], "at_most": 2}, "takes no values"),
        ({"kind": "contains"}, "needs values"),
        ({"kind": "contains", "values": ["a", " "]}, "blank"),
        ({"kind": "contains", "values": ["a"], "at_least": 2}, "counts nothing"),
        ({"kind": "no_scripts", "values": ["katakanna"]}, "Did you mean 'katakana'"),
        ("words", "valid dictionary"),
    ],
)
def test_invalid_checks_raise_input_error(check, message):
    with pytest.raises(InputError, match=message):
        parse_check(check)


def parse_reply(kind, values=(), at_least=-1, at_most=-1):
    data = {"kind": kind, "values": list(values), "at_least": at_least, "at_most": at_most}
    jsonschema.validate(data, CHECK_SCHEMA)
    return parse_generated_check(data)


def test_generated_checks_are_parsed_or_discarded():
    assert parse_reply("words", at_most=9) == {"kind": "words", "at_most": 9}
    assert parse_reply("json", at_least=0, at_most=0) == {"kind": "json"}
    assert parse_reply("none") is None
    assert parse_reply("words", at_least=0, at_most=0) is None
    assert parse_reply("contains", ["a"], at_least=3) is None
    assert [
        parse_generated_check(data) for data in (None, [], {"kind": ["words"]}, {"kind": "words", "at_most": "x"})
    ] == [None] * 4


def test_the_guide_names_every_kind():
    assert [kind for kind in KINDS if kind not in CHECK_GUIDE] == []


texts = st.text('aA1 \n*_[](\\"。漢か#`', max_size=12)


@given(texts, st.lists(texts, max_size=2), st.integers(-1, 2))
def test_valid_check_never_raises(text, values, at_least):
    for kind in KINDS:
        if check := parse_generated_check({"kind": kind, "values": values, "at_least": at_least, "at_most": -1}):
            passed, reason = parse_check(check).run(Case("c", [Turn(response=text)]))
            assert isinstance(passed, bool) and reason


def test_sentences_inside_a_quotation_count():
    case = Case("c", [Turn(response='Here it is. "I was tired. I went out. It helped."')])
    assert parse_check({"kind": "sentences", "at_least": 4, "at_most": 4}).run(case, None)[0]
