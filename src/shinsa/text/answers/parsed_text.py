"""A prompt, reference or answer, with the tokens and values that comparisons read, each computed on first use."""

import re
import unicodedata
from bisect import bisect_right
from functools import cached_property, lru_cache
from itertools import pairwise

from shinsa.text.answers import markers
from shinsa.text.facts.normalizer import fold, fold_kana
from shinsa.text.facts.terms import Term
from shinsa.text.facts.values import find_values
from shinsa.text.stemmer import stem

Span = tuple[int, int]

LINE_BREAK = "¶"
"""Stands for a newline in folded text, where all other whitespace is one space."""
MAX_UNIDENTIFIED_WORDS = 12
KANJI = r"\u3400-\u9fff々"
_JAPANESE = rf"ぁ-ゖァ-ヺー{KANJI}"
_OPERATOR = r"[<>=≠≤≥+*^/%]|!=|(?<=\w)\#|(?<!\w)-(?=\d)|(?<=\w\ )-(?=\ )"
_TOKEN = re.compile(rf"[ヴゔ][ァィェォ]|[{_JAPANESE}]|[^\W\d{_JAPANESE}]+|\d+(?:[.,]\d+)*|{_OPERATOR}")
_WORD = re.compile(rf"[{KANJI}]|[ァ-ヺ][ァ-ヺー]*|[^\W\d_{_JAPANESE}]+|\d+(?:[.,]\d+)*")
_ARTICLES = frozenset({"a", "an", "the"})
_SENTENCE_END = re.compile(rf"[。{LINE_BREAK}]|[!?](?!=)|(?<!\b[A-Z])(?<!\b[A-Z][a-z])\.(?= [^a-z])")
_KANA = re.compile(r"[ぁ-ゖァ-ヺ]")
_LATIN_LETTER = re.compile(r"[A-Za-z]")
_NON_LATIN_LETTER = re.compile(r"[^\W\d_A-Za-z]")
_SUPERSCRIPT = re.compile(r"[²³¹⁰-⁹]+")
_VULGAR_FRACTION = re.compile(r"(?<=\d)(?=[¼-¾⅐-⅞])")
_EMPHASIS = re.compile(r"(?<![\w*])\*\*(?=\S)([^*\n]+)\*\*|\A```\w*\n|`")
_ENCLOSED = re.compile(r"""["“「']([^"“”「」']+)["”」']""")
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(-?[\d.]+)\}\{([\d.]+)\}")
_LATEX_QUOTIENT = re.compile(r"\\[dt]?frac\{([\d$(][^{}]*)\}\{([^{}]*)\}")
"""A fraction of grouped digits or of expressions, which is a step of a calculation and not one value."""
_LATEX_SYMBOLS = {"approx": "≈", "times": "×", "cdot": "×", "div": "÷", "left": "", "right": ""}
_LATEX_SYMBOL = re.compile(rf"\\({'|'.join(_LATEX_SYMBOLS)})(?![a-z])")
_LATEX_COMMAND = re.compile(r"\\(?:boxed|text|textbf|mathrm|mathbf)\{([^{}]*)\}")
_LATEX_DELIMITER = re.compile(r"\\[()\[\],!]|\\(?=[$%])|\$\$|\$(?=\\)|(?<=\})\$")
_DECIMAL_COMMA = re.compile(r"(?<![\d,.])(\d{1,3}(?:\.\d{3})+|\d+),(\d{1,2})(?!\d|[,.]\d)")
_GROUPED_DIGITS = re.compile(r"(?<![\d,.])[1-9](?:\d{0,2}(?:[\u00a0\u2009\u202f']\d{3})+|\d?(?:,\d\d)+,\d{3})(?!\d)")
_INITIAL_PERIOD = re.compile(r"\.(?<=\b[A-Z]\.)(?: (?=[A-Z]\.)|(?=[A-Z]\b))")
_PERIOD_SUFFIX = re.compile(r"(?<=[thd])[ -][Cc]entury|(?<=0年)代")
_SLASH_FRACTION = re.compile(r"(\d{1,9})/([1-9]\d{0,8})")


def normalize_text(text: str) -> str:
    """Removes only what cannot change an answer: width, spacing, emphasis, enclosing quotes and a final period."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _SUPERSCRIPT.sub(r"^\g<0>", _VULGAR_FRACTION.sub(" ", text)))
    text = " ".join(_EMPHASIS.sub(r"\1", text.strip()).split()).rstrip(".。 ") or text.strip()
    enclosed = _ENCLOSED.fullmatch(text)
    return enclosed[1].rstrip(".。") if enclosed else text


def _rewrite_notation(text: str) -> str:
    """Gives one notation to LaTeX, initials, digit grouping and decimal commas."""
    text = text.replace("{,}", ",")
    if "\\" in text:
        text = _LATEX_DELIMITER.sub("", _LATEX_FRACTION.sub(r"\1/\2", text))
        text = _LATEX_QUOTIENT.sub(r"(\1) / (\2)", _LATEX_COMMAND.sub(r"\1", _LATEX_COMMAND.sub(r"\1", text)))
        text = _LATEX_SYMBOL.sub(lambda command: _LATEX_SYMBOLS[command[1]], text)
    if not text.isascii():
        text = _SUPERSCRIPT.sub(r"^\g<0>", _VULGAR_FRACTION.sub(" ", text))
    text = _INITIAL_PERIOD.sub("", text)
    text = _GROUPED_DIGITS.sub(lambda number: re.sub(r"\D", "", number[0]), text)
    return _DECIMAL_COMMA.sub(lambda number: f"{number[1].replace('.', '')}.{number[2]}", text)


@lru_cache(maxsize=65536)
def get_word_key(word: str) -> str:
    """Returns the same key for any letter case, inflection or kana spelling of `word`."""
    word = word.casefold()
    if not word.isascii():
        return fold_kana(word)
    return stem(word) if len(word) > 3 and word.isalpha() else word.replace(",", "")


def find_word_keys(text: str) -> frozenset[str]:
    """Returns the keys of the content words. In Japanese those are each kanji and each run of katakana."""
    return frozenset(get_word_key(word) for word in set(_WORD.findall(text)) if word.lower() not in markers.STOP_WORDS)


def get_fraction(term: Term) -> float | None:
    """Returns the quotient of a value written as `5/8`, which `find_values` reads as a date where it can be one."""
    fraction = _SLASH_FRACTION.fullmatch(term.text)
    return int(fraction[1]) / int(fraction[2]) if fraction else None


class ParsedText:
    """A text and its parses. Every offset is into `folded`."""

    def __init__(self, raw: str) -> None:
        self.raw = raw

    @cached_property
    def normalized(self) -> str:
        return normalize_text(self.raw)

    @cached_property
    def folded(self) -> str:
        return fold(_rewrite_notation(self.raw).strip().replace("\n", f" {LINE_BREAK} "))

    @cached_property
    def word_keys(self) -> frozenset[str]:
        return find_word_keys(self.folded)

    @cached_property
    def tokens(self) -> list[re.Match[str]]:
        """Words, numbers, operators and single Japanese characters, without articles and long vowel marks."""
        tokens = [token for token in _TOKEN.finditer(self.folded) if token[0] != "ー"]
        content_tokens = [token for token in tokens if token[0].lower() not in _ARTICLES or self._is_letter_name(token)]
        return content_tokens or tokens

    def _is_letter_name(self, token: re.Match[str]) -> bool:
        """Whether the token is the A of "Plan A", and so not an article."""
        return token[0] == "A" and self.folded[max(token.start() - 2, 0) : token.start()].strip().isalnum()

    @cached_property
    def token_string(self) -> str:
        """The keys of `tokens`, each with a space on both sides."""
        return f" {' '.join([get_word_key(token[0]) for token in self.tokens])} "

    @cached_property
    def values(self) -> list[Term]:
        """Numbers, dates, times and ids. A fraction is one value."""
        values: list[Term] = []
        for term in find_values(self.folded):
            previous = values[-1] if values else None
            if previous and previous.kind == "number" and term.start == previous.end + 1:
                text = self.folded[previous.start : term.end]
                if fraction := _SLASH_FRACTION.fullmatch(text):
                    quotient = int(fraction[1]) / int(fraction[2])
                    values[-1] = Term(
                        "number", quotient, text, start=previous.start, end=term.end, alternate_key=quotient
                    )
                    continue
            if term.kind == "number" and (suffix := _PERIOD_SUFFIX.match(self.folded, term.end)):
                term.text, term.end = term.text + suffix[0], suffix.end()
            if term.kind != "word":
                values.append(term)
        return values

    @cached_property
    def text_without_values(self) -> str:
        starts = [0, *(term.end for term in self.values)]
        ends = [*(term.start for term in self.values), len(self.folded)]
        return " # ".join(self.folded[start:end].strip() for start, end in zip(starts, ends, strict=True))

    @cached_property
    def non_value_word_keys(self) -> frozenset[str]:
        return find_word_keys(self.text_without_values)

    @cached_property
    def script(self) -> str:
        """`latin`, `japanese` or `other`, by the letters at the start of the text."""
        sample = self.folded[:1000]
        if sample.isascii():
            return "latin"
        non_latin_count = len(_NON_LATIN_LETTER.findall(sample))
        if non_latin_count * 4 <= len(_LATIN_LETTER.findall(sample)):
            return "latin"
        return "japanese" if re.search(f"[{_JAPANESE}]", sample) else "other"

    @cached_property
    def is_in_known_language(self) -> bool:
        """Whether it is recognizably English or Japanese. A bare name is neither."""
        if self.script != "latin":
            return bool(_KANA.search(self.folded))
        sample = self.folded[:1000]
        return bool(markers.ENGLISH.search(sample)) or len(set(markers.ENGLISH_HOMOGRAPH.findall(sample))) > 1

    @cached_property
    def _sentence_ends(self) -> list[int]:
        return [0, *(match.end() for match in _SENTENCE_END.finditer(self.folded)), len(self.folded) + 1]

    def list_sentences(self, limit: int) -> list[str]:
        return [self.folded[start:end] for start, end in pairwise(self._sentence_ends[: limit + 1])]

    def get_sentence_span(self, offset: int) -> Span:
        index = bisect_right(self._sentence_ends, offset)
        return self._sentence_ends[index - 1], self._sentence_ends[index]

    def find_phrase(self, phrase: ParsedText) -> list[Span]:
        """Returns the first and the last occurrence of the tokens of `phrase`."""
        if not phrase.tokens or (first := self.token_string.find(phrase.token_string)) < 0:
            return []
        offsets = sorted({first, self.token_string.rfind(phrase.token_string)})
        indexes = [self.token_string.count(" ", 0, offset) for offset in offsets]
        return [(self.tokens[index].start(), self.tokens[index + len(phrase.tokens) - 1].end()) for index in indexes]

    def find_qualifier(self, span: Span, *, allow_or: bool = False) -> str | None:
        """Returns a word near `span` that may keep the text from asserting it: a negation, hedge or alternative."""
        start, end = span
        sentence_start, sentence_end = self.get_sentence_span(start)[0], self.get_sentence_span(end - 1)[1]
        before, after = self.folded[sentence_start:start], self.folded[end:sentence_end]
        # A Japanese or German negator can end the sentence. An English one after a comma starts another claim.
        is_english = self.script == "latin" and self.is_in_known_language
        clause_end = after.partition(", ")[0] if is_english else after
        qualifier = (
            markers.NEGATION.search(before)
            or markers.NEGATION.search(clause_end)
            or markers.NEGATED_PREDICATE.search(after)
            or markers.HEDGE.search(f"{before} {clause_end} {after[-1:]}")
            or markers.PENDING_ACTION.search(self.folded[sentence_start:end])
            or markers.CONTRAST.search(after)
            or (
                not allow_or
                and (markers.ALTERNATIVE_BEFORE.search(before[-24:]) or markers.ALTERNATIVE_AFTER.match(after))
            )
            or markers.CORRECTION.search(self.folded, end)
        )
        return qualifier[0].strip(" ,、\"'") if qualifier else None


def is_language_known(answer: ParsedText, prompt: ParsedText) -> bool:
    """An answer too short to identify is taken to be in the language of `prompt`."""
    if answer.is_in_known_language:
        return True
    if not prompt.is_in_known_language or answer.script != prompt.script:
        return False
    return len(answer.word_keys) <= MAX_UNIDENTIFIED_WORDS or bool(markers.ENGLISH_HOMOGRAPH.search(answer.folded))
