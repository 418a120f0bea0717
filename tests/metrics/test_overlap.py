import pytest
from support.calls import read_jsonl, score_text

from shinsa.core import InputError
from shinsa.metrics.answers.overlap import Bleu, ExactMatch, Rouge, Rouge1, Rouge2, RougeL, RougeLSum
from shinsa.metrics.answers.response_match import ResponseMatchScore

METRICS = [Bleu(), ExactMatch(), Rouge(), Rouge1(), Rouge2(), RougeL(), RougeLSum(), ResponseMatchScore()]


@pytest.fixture
def english_pairs(shared):
    pairs = [(row["response_a"], row["response_b"]) for row in read_jsonl(shared / "data" / "llmbar.jsonl")]
    return [pair for pair in pairs if all(text.isascii() and 60 < len(text) < 600 for text in pair)][:25]


@pytest.mark.parametrize("variant", ["rouge1", "rouge2", "rouge4", "rougeL", "rougeLsum"])
def test_rouge_equals_rouge_score_package(english_pairs, variant):
    scorer = pytest.importorskip("rouge_score.rouge_scorer").RougeScorer([variant], use_stemmer=True)
    values = [score_text(Rouge(rouge_type=variant, use_stemmer=True), *pair).value for pair in english_pairs]
    assert any(values)
    assert values == pytest.approx([scorer.score(*pair)[variant].fmeasure for pair in english_pairs])


def test_bleu_equals_sacrebleu(english_pairs):
    from sacrebleu import sentence_bleu

    expected_values = [sentence_bleu(response, [reference]).score / 100 for reference, response in english_pairs]
    assert [score_text(Bleu(), *pair).value for pair in english_pairs] == pytest.approx(expected_values)


@pytest.mark.parametrize("metric", METRICS, ids=lambda metric: metric.name)
def test_edge_cases(metric):
    for text in ("はい", "Yes", "👍", "", "東京発JAL123便を予約しました。"):
        assert score_text(metric, ["other words", text], text).value == 1
    assert score_text(metric, "👍", "👎").value == 0
    assert score_text(metric, "東京", "").value == 0
    assert score_text(metric, [], "東京").missing_input
    assert score_text(metric, "東京", None).missing_input


def test_japanese_is_scored_by_character():
    reference, response = "これはテストの正解", "これはテスト候補の応答"
    assert score_text(Rouge1(), reference, response).value == pytest.approx(14 / 20)
    assert score_text(Bleu(), reference, response).value == pytest.approx((7 / 11 * 5 / 10 * 4 / 9 * 3 / 8) ** 0.25)
    assert score_text(Bleu(), "ＪＡＬ１２３便です", "JAL123 便です").value == 1


def test_split_summaries_ignores_sentence_order():
    texts = "朝は晴れ。夜に雨。", "夜に雨。朝は晴れ。"
    assert score_text(RougeLSum(), *texts).value == pytest.approx(4 / 7)
    assert score_text(RougeLSum(split_summaries=True), *texts).value == 1


def test_exact_match():
    assert score_text(ExactMatch(), "Tokyo", "Tokyo\n").value == 1
    assert score_text(ExactMatch(), "Tokyo", "Toky").reason.startswith("They differ at character 5")
    assert score_text(ExactMatch(), "Ａ b", "a  B").value == 0
    assert score_text(ExactMatch(normalize=True), "Ａ b", "a  B").value == 1


def test_options():
    assert score_text(Bleu(use_effective_order=False), "Yes", "Yes").value == 0
    assert [Rouge(rouge_type=name).rouge_type for name in (3, "rougen3", "rouge_l_sum")] == ["3", "3", "Lsum"]
    with pytest.raises(InputError, match="1 to 9, L or Lsum"):
        Rouge(rouge_type="rouge10")
