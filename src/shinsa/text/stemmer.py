"""Porter's stemmer, in the variant that ROUGE scores are usually published with (NLTK's)."""

from functools import lru_cache


def _parse_table(pairs: str) -> dict[str, str]:
    return {left: right for left, _, right in (pair.partition(">") for pair in pairs.split())}


_IRREGULAR = _parse_table(
    "sky>sky skies>sky dying>die lying>lie tying>tie news>news innings>inning inning>inning outings>outing "
    "outing>outing cannings>canning canning>canning howe>howe proceed>proceed exceed>exceed succeed>succeed"
)
# In each table, only the first suffix that a word has is tried.
_DOUBLE_SUFFIXES = _parse_table(
    "ational>ate tional>tion enci>ence anci>ance izer>ize bli>ble alli>al entli>ent eli>e ousli>ous ization>ize "
    "ation>ate ator>ate alism>al iveness>ive fulness>ful ousness>ous aliti>al iviti>ive biliti>ble fulli>ful"
)
_DERIVED_SUFFIXES = _parse_table("icate>ic ative alize>al iciti>ic ical>ic ful ness")
_LAST_SUFFIXES = _parse_table("al ance ence er ic able ible ant ement ment ent ou ism ate iti ous ive ize")


@lru_cache(maxsize=65536)
def stem(word: str) -> str:
    """Returns the stem of a lower-case English word."""
    if word in _IRREGULAR or len(word) <= 2:
        return _IRREGULAR.get(word, word)
    word = _remove_tense(_remove_plural(word))
    if word.endswith("y") and len(word) > 2 and _get_shape(word)[-2] == "c":
        word = word[:-1] + "i"
    word = _replace_suffix(_replace_double_suffix(word), _DERIVED_SUFFIXES, 1)
    word = _replace_suffix(word, {"ion": ""} if word.endswith(("sion", "tion")) else _LAST_SUFFIXES, 2)
    if word.endswith("e") and _get_measure(word[:-1]) > (1 if _has_short_ending(word[:-1]) else 0):
        word = word[:-1]
    return word[:-1] if word.endswith("ll") and _get_measure(word[:-1]) > 1 else word


def _get_shape(word: str) -> str:
    """Returns `v` for each vowel and `c` for each consonant."""
    shape: list[str] = []
    for letter in word:
        shape.append("v" if letter in "aeiou" or (letter == "y" and shape[-1:] == ["c"]) else "c")
    return "".join(shape)


def _get_measure(word: str) -> int:
    return _get_shape(word).count("vc")


def _has_short_ending(word: str) -> bool:
    shape = _get_shape(word)
    return shape == "vc" or (shape.endswith("cvc") and word[-1] not in "wxy")


def _replace_suffix(word: str, suffixes: dict[str, str], min_measure: int) -> str:
    for suffix, replacement in suffixes.items():
        if word.endswith(suffix):
            base = word.removesuffix(suffix)
            return base + replacement if _get_measure(base) >= min_measure else word
    return word


def _remove_plural(word: str) -> str:
    if word.endswith("sses") or (word.endswith("ies") and len(word) != 4):
        return word[:-2]
    return word if word.endswith("ss") else word.removesuffix("s")


def _remove_tense(word: str) -> str:
    if word.endswith("ied"):
        return word[:-1] if len(word) == 4 else word[:-2]
    if word.endswith("eed"):
        return _replace_suffix(word, {"eed": "ee"}, 1)
    base = word[:-2] if word.endswith("ed") else word.removesuffix("ing")
    if base == word or "v" not in _get_shape(base):
        return word
    if base.endswith(("at", "bl", "iz")):
        return base + "e"
    if base[-2:] == base[-1] * 2 and _get_shape(base)[-1] == "c":
        return base if base[-1] in "lsz" else base[:-1]
    return base + "e" if _get_measure(base) == 1 and _has_short_ending(base) else base


def _replace_double_suffix(word: str) -> str:
    if word.endswith("alli") and _get_measure(word[:-4]):
        word = word[:-2]
    if word.endswith("logi"):
        return word[:-1] if _get_measure(word[:-3]) else word
    return _replace_suffix(word, _DOUBLE_SUFFIXES, 1)
