import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.calls import read_jsonl

from shinsa.text.rouge import rouge_l, rouge_l_sum, rouge_n
from shinsa.text.stemmer import stem
from shinsa.text.tokens import tokenize

SUFFIXES = "a e y s l b t ed ing ies ied eed sses alli logi ation ion ful ness li al ement at iz w fulli icate"


@pytest.fixture(scope="module")
def porter():
    return pytest.importorskip("nltk.stem.porter").PorterStemmer().stem


@pytest.fixture(scope="module")
def scorer():
    return pytest.importorskip("rouge_score.rouge_scorer").RougeScorer(["rouge1", "rouge3", "rougeL", "rougeLsum"])


def test_stems_of_real_words_equal_nltks(shared, porter):
    text = " ".join(row["response"] for row in read_jsonl(shared / "data" / "ifeval_en.jsonl"))
    words = set(re.findall(r"[a-z0-9]+", text.lower()))
    assert len(words) > 5000
    assert {word for word in words if stem(word) != porter(word)} == set()


def test_stems_of_stacked_suffixes_equal_nltks(porter):
    suffixes = SUFFIXES.split()
    words = {start + first + second for start in ("", "r", "hop", "relat") for first in suffixes for second in suffixes}
    assert {word for word in words if stem(word) != porter(word)} == set()


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Don't_stop: 3.5", "don t stop 3 5"),
        ("ＡＢＣ東京ﾀﾜｰへ、2名。", "abc 東 京 タ ワ ー へ 2 名"),
        ("Cafés running 👍", "cafés run"),
        ("แล้ว2", "แ ล้ ว 2"),
    ],
)
def test_tokens(text, tokens):
    assert tokenize(text, stemmed=True) == tokens.split()


lines = st.lists(st.lists(st.sampled_from(["a", "b", "c", "dd"]), max_size=9), min_size=1, max_size=4)


@given(lines, lines)
def test_scores_equal_rouge_scores(scorer, reference, response):
    expected_scores = scorer.score(*("\n".join(map(" ".join, text)) for text in (reference, response)))
    reference_tokens, response_tokens = ([token for line in text for token in line] for text in (reference, response))
    overlaps = (
        rouge_n(reference_tokens, response_tokens),
        rouge_n(reference_tokens, response_tokens, 3),
        rouge_l(reference_tokens, response_tokens),
    )
    values = [overlap.f1 for overlap in (*overlaps, rouge_l_sum(reference, response))]
    assert values == pytest.approx([score.fmeasure for score in expected_scores.values()])
