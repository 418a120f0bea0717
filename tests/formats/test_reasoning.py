import random

import pytest

from shinsa.core import Case, Event, Turn, separate_reasoning, split_reasoning
from shinsa.formats.data import read_data
from shinsa.formats.evalset.turns import read_recorded_case
from shinsa.formats.steps import read_steps
from shinsa.formats.tables.rows import write_row

RESPONSE = "<think>Perhaps Lyon.</think>\nParis."


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (RESPONSE, "Paris."),
        ("  <THINKING>Lyon?</THINKING>Paris.", "Paris."),
        ("[THINK]Lyon?[/THINK]Paris.", "Paris."),
        ("◁think▷Lyon?◁/think▷Paris.", "Paris."),
        ("<|channel>thought\nLyon?<channel|>Paris.", "Paris."),
        (
            "<|channel|>analysis<|message|>Lyon?<|end|><|start|>assistant<|channel|>final<|message|>Paris.<|return|>",
            "Paris.",
        ),
        ("Lyon, perhaps.\n</think>\n\nParis.", "Paris."),
        ("maybe Lyon</think>Paris.", "Paris."),
        ("maybe Lyon </think> Paris.", "Paris."),
        ("Lyonかな。</think>はい、パリです。", "はい、パリです。"),
        ("<think>Lyon?</think>はい", "はい"),
        ("<think>ではLyonかな</think>パリ", "パリ"),
        ("<think>\nis it Lyon?</think>Paris.", "Paris."),
        ('<think>"Lyon" is a guess.</think>Paris.', "Paris."),
        ("<think>Lyon?</think>\n<think>No.</think>\nParis.", "Paris."),
        ("Paris.\n<think>Or Lyon?</think>", "Paris."),
        ("<think>Lyon? End with `</think>`.</think>Paris.", "Paris."),
        ("<think>Lyon?</think>Close it with </think> next time.", "Close it with </think> next time."),
        ('<think>Lyon?</think>{"city": "Paris"}', '{"city": "Paris"}'),
        ('{"city": "Lyon"} is my draft.\n</think>\n{"city": "Paris"}', '{"city": "Paris"}'),
        ("<think>It is Lyon, but let me check whether", ""),
    ],
)
def test_reasoning_is_split_from_the_answer(text, answer):
    reasoning, actual_answer = split_reasoning(text)
    assert actual_answer == answer
    assert "Lyon" in reasoning


@pytest.mark.parametrize(
    "text",
    [
        " Paris.\n",
        "The model writes <think> first and </think> last.",
        "Close the block with </think> before the answer.",
        "The closing tag is </think>",
        "The closing tag is </think>.",
        "<think> is the tag that opens a block.",
        "<think> and </think> enclose the reasoning.",
        "<think>...</think> encloses the reasoning.",
        "</think> marks the end.",
        "<think>タグは推論の始まりです。",
        "推論は<think>と</think>で囲みます。",
        "終了タグは</think>です。",
        "Use `<think>a</think>`.",
        "Like this.\n```\n<think>a</think>\nb\n```",
        "For example:\n<think>a</think>\nb",
        '{"template": "Done. </think> Next"}',
    ],
)
def test_an_answer_that_mentions_a_tag_is_unchanged(text):
    assert split_reasoning(text) == ("", text)


def test_separation_is_idempotent_for_random_text():
    generator = random.Random(1)
    tokens = ["<think>", "</think>", "[THINK]", "`", "```", "\n", " ", "Word", ".", ":", "答え"]
    for _ in range(2000):
        text = "".join(generator.choices(tokens, k=generator.randrange(9)))
        turn = Turn(response=text)
        separate_reasoning(turn)
        assert (turn.response + turn.reasoning).count("Word") == text.count("Word")
        first_result = (turn.response, turn.reasoning)
        separate_reasoning(turn)
        assert not first_result[1] or (turn.response, turn.reasoning) == first_result


def test_every_reader_separates_reasoning():
    messages = [{"role": "user", "content": "q"}, {"role": "assistant", "content": RESPONSE}]
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": messages[:1]}
    span = {"span_id": "1", "name": "chat", "attributes": attributes | {"gen_ai.output.messages": messages[1:]}}
    invocation = {"user_content": "q", "final_response": RESPONSE}
    items = [
        {"prompt": "q", "response": RESPONSE},
        {"messages": messages * 2},
        span,
        Case("c", [Turn("q", response=RESPONSE)]),
    ]
    cases = [*(read_data([item]).cases[0] for item in items), read_recorded_case("c", [], [invocation])]
    assert {(turn.response, turn.reasoning) for case in cases for turn in case.turns} == {("Paris.", "Perhaps Lyon.")}
    assert read_data([write_row(cases[0])]).cases == cases[:1]


def test_steps_are_read_from_the_answer():
    draft, final = (f'[{{"start": 0, "end": 1, "title": "{title}"}}]' for title in ("draft", "final"))
    assert [step.title for step in read_steps(f"<think>{draft}</think>{final}", "steps")] == ["final"]


def test_the_callers_case_is_not_modified():
    case = Case("c", [Turn("q", response=RESPONSE, events=[Event(text="<think>a</think>Searching.")])])
    assert read_data([case]).cases[0].turns[0].notes == ["Searching."]
    assert (case.response, case.turns[0].notes) == (RESPONSE, ["<think>a</think>Searching."])
