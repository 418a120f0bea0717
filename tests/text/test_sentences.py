import pytest
from hypothesis import given
from hypothesis import strategies as st

from shinsa.text.sentences import find_sentence_spans, split_blocks, split_sentences


@pytest.mark.parametrize(
    "sentences",
    [
        ["It costs $3.50.", "Is that fine?", "Yes!"],
        ["Dr. Sato met J. K. Rowling in the U.S. last May.", "They talked."],
        ["We land at 9 a.m.", "The bus leaves at 10 a.m. on Jan. 5, e.g. from gate No. 4."],
        ["See https://example.com/a.b?x=1.5 or mail a.b@example.com.", "Thanks."],
        ['He said "Stop. Now." and left.', 'She said "Go."', "Then it rained."],
        ["Call `a. b` first (it is slow. Really).", "Done! 🎉"],
        ["all lower case.", "it isn't.", "still two... or more."],
        ["**1. Book early.**", "Prices rise.[1]", "It opened in 2020.", "Go."],
        ["1 step is done.", "2. Open the lid.", "3. Close it. [1] [2]"],
        ["Take plan B.", 'It is a 5" nail.', 'A 6" one is too long.'],
        ['"One whole quotation.', 'Two sentences."'],
    ],
)
def test_english(sentences):
    assert split_sentences(" ".join(sentences)) == sentences


@pytest.mark.parametrize(
    "sentences",
    [
        ["東京は晴れです。", "気温は２５．５度です！", "行きますか？", "はい"],
        ["彼は「行く。すぐに。」と言った。", "とても早い。"],
        ["「はい。」", "翌日、東京（首都です。）に着いた。"],
        ["Yahoo!ニュースで資料.pdfを見た．", "本当?", "本当です."],
        ["行けますか？と聞いた。", "**重要**です。"],
    ],
)
def test_japanese(sentences):
    assert split_sentences("".join(sentences)) == sentences


def test_markdown():
    text = (
        "## 1. Plan\n\n- Fly. Then rest\n  2. Eat\n・温泉\n１．朝食\n3.5 hours\n\n---\n"
        "| a. B | c |\n|---|:-:|\n| 1 | 2 |\n```py\nx = 1. Y\n\nz\n```\n> Quoted.\r\n"
    )
    assert split_sentences(text) == [
        *["Plan", "Fly.", "Then rest", "Eat", "温泉", "朝食", "3.5 hours"],
        *["| a. B | c |", "| 1 | 2 |", "```py\nx = 1. Y\n\nz\n```", "Quoted."],
    ]
    assert [block.kind for block in split_blocks(text)][:4] == ["heading", "bullet", "numbered", "bullet"]


def test_only_wrapped_lines_are_joined():
    wrapped = "This line was wrapped by an editor at some\nwidth or other."
    assert split_sentences(f"{wrapped}\napples\npears") == [wrapped, "apples", "pears"]


@pytest.mark.parametrize("unit", [".", "(", "a. ", " ", "`", "「。", "*", "1.", "、\n", "!*"])
def test_long_punctuation_runs_are_preserved(unit):
    assert split_sentences("x" + unit * 20_000 + "y")[-1].endswith("y")


@given(st.text('ab AI.!?。．「」()"`\n\r-*|#あと'))
def test_spans_are_ordered_trimmed_and_lose_no_letter(text):
    spans = find_sentence_spans(text)
    offsets = [offset for span in spans for offset in span]
    assert offsets == sorted(offsets)
    sentences = [text[start:end] for start, end in spans]
    assert all(sentence and sentence == sentence.strip() for sentence in sentences)
    assert list(filter(str.isalpha, "".join(sentences))) == list(filter(str.isalpha, text))
