from hypothesis import given
from hypothesis import strategies as st

from shinsa.core import Verdict
from shinsa.results.pages.highlights import diff_texts, split_unsupported_sentences

TEXT = st.text("ab 1,.\n円。", max_size=30)


def list_highlighted(segments):
    return [text for text, is_highlighted in segments if is_highlighted]


def test_only_differing_words_are_highlighted():
    expected, actual = diff_texts("It costs 12,000 yen a night.", "It costs 12,500 yen a night.")
    assert (list_highlighted(expected), list_highlighted(actual)) == (["12,000"], ["12,500"])


def test_japanese_differs_by_character():
    expected, actual = diff_texts("右手でねじを締めます。", "左手でねじを締めます。")
    assert (list_highlighted(expected), list_highlighted(actual)) == (["右"], ["左"])


def test_whitespace_difference_is_highlighted():
    assert list_highlighted(diff_texts('"Kyoto"', '"Kyoto "')[1]) == ["Kyoto"]


@given(TEXT, TEXT)
def test_diff_preserves_text(expected, actual):
    left, right = diff_texts(expected, actual)
    assert ["".join(text for text, _ in side) for side in (left, right)] == [expected, actual]


def test_short_sentence_is_not_matched_inside_earlier_sentence():
    verdicts = [Verdict("1", "Wifi is free.", 1.0, "supported"), Verdict("2", "free.", 0.0, "unsupported")]
    assert split_unsupported_sentences("Wifi is free. free.", [verdicts]) == [
        ("Wifi is free. ", None),
        ("free.", verdicts[1]),
    ]


@given(TEXT, st.lists(st.lists(st.text("ab ", min_size=1, max_size=3), max_size=4), max_size=3))
def test_overlapping_highlights_preserve_text(text, metrics):
    sentences = [[Verdict("s", sentence, 0.0, "unsupported") for sentence in metric] for metric in metrics]
    assert "".join(segment for segment, _ in split_unsupported_sentences(text, sentences)) == text
