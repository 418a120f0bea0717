"""Looks for the words of a reference in an answer."""

import re
from difflib import SequenceMatcher

from shinsa.core import Message
from shinsa.text.answers import markers
from shinsa.text.answers.comparison import AnswerComparison, quote_text
from shinsa.text.answers.parsed_text import KANJI, ParsedText, Span, find_word_keys, get_word_key, is_language_known

MAX_PHRASE_WORDS = 6
MAX_PHRASE_LENGTH = 80
MAX_BARE_WORDS = 4
MAX_SEARCHED_SENTENCES = 20
MIN_SPELLING_SIMILARITY = 0.75
MIN_JAPANESE_PROMPT_COVERAGE = 0.6
_SENTENCE = re.compile(
    r"\b(?:is|are|was|were|has|have|been|will|can|cannot|not|must|should|you|your)\b|\A(?:I|You|Your|We)\b|n't\b"
    r"|\A\S+ .*[a-z]{2}[.!?]\Z|[!?]\Z"
    r"|(?:ます|ません|ました|でした|ください|ない|[すれい]る|した)。?\Z|[ぁ-ん]、|.[はがを].+"
)
_COPULA = re.compile(r"(?:です|でございます|になります|となります)?[。.]?\Z")
_OPERATOR = re.compile(r"[<>=≠≤≥*^]| [-+/] |\w\(")
_NAME_PREFIX = re.compile(r"(?:\b(?:New|Old|(?:North|South|East|West)(?:ern)?|Central|Upper|Lower|[Vv]ice) |\w[-/])\Z")
_NAME_SUFFIX = re.compile(r" (?P<word>[A-Z][a-z]+)| [IVX]{2,4}\b|[-/][^\W\d]|[+#]")
_NUMBER_BEFORE, _NUMBER_AFTER = re.compile(r"\d[-,、:]? ?\Z"), re.compile(r"[-,、:]? ?(?:and )?\d")
_JAPANESE_RUN = re.compile(rf"[{KANJI}]{{2}}|[ァ-ヺー]{{2}}")
_SINGLE_NAME = re.compile(r"[A-Z][a-z]{2,}\.?")
_KANJI_PAIR = re.compile(rf"(?=([{KANJI}]{{2}}))")
_JAPANESE_SUFFIX = re.compile(rf"[都府県市様氏](?![{KANJI}])")
_LIST_ITEM = r"(?:[A-Z][\w.']*(?: [A-Z][\w.']*){0,2})"
_LIST = re.compile(
    rf"{_LIST_ITEM}(?:, {_LIST_ITEM}){{1,20}},? (?:and|or) {_LIST_ITEM}|{_LIST_ITEM}(?:, {_LIST_ITEM}){{3,20}}"
)
_NAME_PREDICATE = re.compile(rf"\b(?:is|was|by) ({_LIST_ITEM})\Z")
_JAPANESE_NAME_PREDICATE = re.compile(rf"[はが]、?([{KANJI}ァ-ヺー・]+)(?:です|でした|だ|である)。?\Z")
_JAPANESE_GENITIVE = re.compile(rf"の[{KANJI}ァ-ヺー]+[、の]")
"""What follows a name that only modifies another one, as in 家康の息子、秀忠."""
_MAIN_VERB = re.compile(r"\b(?:is|are|was|were|has|have|had)\b")
_CAPITALIZED_WORD = re.compile(r"\b[A-Z][a-z]{2,}")
_SYMBOL = re.compile(
    r"(?:It is |It's )?(?:[A-Z][a-z]?\d?){0,3}[A-Z][a-z]?\d(?:[A-Z][a-z]?\d?){0,3}\b|\A[A-Z][a-z]?\.?\Z"
)
"""A chemical formula or symbol, which can stand for a name that it shares no letter with."""
_BULLET = re.compile(r" ?(?:[-*•・]|\d\d?[.)]|\|) ?")
_ACRONYM = re.compile(r"\b[A-Z]{2,5}\b")
_PERSON_QUESTION = re.compile(r"\bwho(?:m|se)?\b", re.IGNORECASE)
_LETTERS = re.compile(r"[A-Za-z]+")


def is_phrase(reference: ParsedText) -> bool:
    """Whether `reference` is a name or a term, and not a statement that an answer could paraphrase."""
    text = reference.folded
    word_limit = MAX_PHRASE_WORDS * (2 if reference.script == "japanese" else 1)
    if len(text) > MAX_PHRASE_LENGTH or len(reference.word_keys) > word_limit:
        return False
    return not _SENTENCE.search(text) and not _OPERATOR.search(text)


def strip_copula(reference: ParsedText) -> ParsedText:
    """Turns 東京です。 into 東京."""
    if reference.script != "japanese":
        return reference
    return ParsedText(_COPULA.sub("", reference.folded, count=1) or reference.folded)


def compare_stated_text(reference: ParsedText, answer: ParsedText, prompt: ParsedText) -> AnswerComparison | None:
    """Returns None unless `answer` contains the tokens of `reference` in order."""
    if not (spans := answer.find_phrase(reference)):
        return None
    statement = Message(t"The answer states {quote_text(reference.raw)}")
    is_whole_answer = strip_copula(answer).token_string == strip_copula(reference).token_string
    if is_whole_answer and ("?" in answer.folded) == ("?" in reference.folded):
        return AnswerComparison.match(Message(t"{statement}."))
    if not is_language_known(answer, prompt):
        return AnswerComparison.undecided(
            Message(t"{statement}, but in a language whose negation the rules do not know."), 0.2
        )
    for span in spans:
        if qualifier := answer.find_qualifier(span):
            return AnswerComparison.undecided(Message(t"{statement}, but next to {quote_text(qualifier)}."), 0.4)
    if not is_phrase(reference):
        return _compare_stated_sentence(reference, answer, spans[0])
    if reference.word_keys <= prompt.word_keys:
        return AnswerComparison.undecided(Message(t"{statement}, but so does the prompt."), 0.4)
    if all(_is_inside_name(reference, answer, prompt, span) for span in spans):
        return AnswerComparison.undecided(Message(t"{statement}, but only inside a longer term."), 0.3)
    if all(_is_list_item(answer, span) for span in spans):
        return AnswerComparison.undecided(Message(t"{statement}, but as one item of a list."), 0.3)
    if all(_is_in_subordinate_phrase(answer, prompt, span) for span in spans):
        return AnswerComparison.undecided(Message(t"{statement}, but only in a remark on another name."), 0.7)
    if conflicting_name := _find_conflicting_name(reference, answer, prompt):
        return AnswerComparison.undecided(
            Message(t"{statement}, but answers the question with {quote_text(conflicting_name)}."), 0.7
        )
    return AnswerComparison.match(Message(t"{statement}."))


def _is_in_subordinate_phrase(answer: ParsedText, prompt: ParsedText, span: Span) -> bool:
    """Whether `span` is like Ito in "It was built by Sato, a pupil of Ito": a clause before it answers `prompt`."""
    start, end = span
    if _JAPANESE_GENITIVE.match(answer.folded, end):
        return True
    main_clause, _, lead_in = answer.folded[answer.get_sentence_span(start)[0] : start].rpartition(", ")
    if (
        not markers.OBLIQUE_BEFORE.search(lead_in)
        or find_word_keys(lead_in) & prompt.word_keys
        or _MAIN_VERB.search(lead_in)
    ):
        return False
    names = find_word_keys(" ".join(_CAPITALIZED_WORD.findall(main_clause)))
    return bool(names - prompt.word_keys and find_word_keys(main_clause) & prompt.word_keys)


def _find_conflicting_name(reference: ParsedText, answer: ParsedText, prompt: ParsedText) -> str | None:
    """Returns the name in a sentence that restates `prompt` without `reference`: "The capital is Sydney"."""
    if not prompt.word_keys or reference.folded[0].islower() or reference.folded[0].isdigit():
        return None
    # A Japanese sentence leaves out what the question has established.
    min_shared_count = len(prompt.word_keys) * (MIN_JAPANESE_PROMPT_COVERAGE if answer.script == "japanese" else 1)
    for sentence in answer.list_sentences(MAX_SEARCHED_SENTENCES):
        keys = find_word_keys(sentence)
        if reference.word_keys <= keys:
            min_shared_count = len(prompt.word_keys)
        elif predicate := _NAME_PREDICATE.search(sentence) or _JAPANESE_NAME_PREDICATE.search(sentence):
            is_new_name = not find_word_keys(predicate[1]) <= prompt.word_keys
            if is_new_name and len(prompt.word_keys & keys) >= min_shared_count:
                return predicate[1]
    return None


def _compare_stated_sentence(reference: ParsedText, answer: ParsedText, span: Span) -> AnswerComparison:
    statement = Message(t"The answer states {quote_text(reference.raw)}")
    start, end = span
    rest_of_sentence = answer.folded[end : answer.get_sentence_span(end - 1)[1]]
    other_text = ParsedText(f"{answer.folded[:start]} {answer.folded[end:]}")
    has_contrast = markers.NEGATION.search(other_text.folded) or markers.CONTRAST.search(other_text.folded)
    is_extended = any(map(str.isalnum, rest_of_sentence)) or _OPERATOR.search(answer.folded[max(start - 3, 0) : start])
    if has_contrast or is_extended or (reference.values and other_text.values):
        return AnswerComparison.undecided(Message(t"{statement}, but adds text that may change it."), 0.15)
    return AnswerComparison.match(Message(t"{statement}."))


def _is_inside_name(reference: ParsedText, answer: ParsedText, prompt: ParsedText, span: Span) -> bool:
    """Whether `span` is like Mexico in "New Mexico", or 京都 in 東京都."""
    (start, end), text = span, answer.folded
    if reference.values and (_NUMBER_AFTER.match(text, end) or _NUMBER_BEFORE.search(text[max(start - 8, 0) : start])):
        return True
    if reference.script == "japanese":
        is_joined_after = _JAPANESE_RUN.match(text, end - 1) and not _JAPANESE_SUFFIX.match(text, end)
        return bool(is_joined_after or (start and _JAPANESE_RUN.match(text, start - 1)))
    if _NAME_PREFIX.search(text[max(start - 12, 0) : start]):
        return True
    if not (suffix := _NAME_SUFFIX.match(text, end)):
        return False
    if not suffix["word"]:
        return True
    is_surname = _PERSON_QUESTION.search(prompt.folded) or len(reference.tokens) > 1
    return not is_surname and get_word_key(suffix["word"]) not in prompt.word_keys


def _is_list_item(answer: ParsedText, span: Span) -> bool:
    start, end = span
    sentence_start, sentence_end = answer.get_sentence_span(start)
    if _BULLET.match(answer.folded, sentence_start) and answer.folded.count("¶") > 1:
        return True
    lists = _LIST.finditer(answer.folded, max(sentence_start, start - 200), min(sentence_end, end + 200))
    return any(items.start() <= start and end <= items.end() and len(items[0]) > 2 * (end - start) for items in lists)


def is_plainly_absent(reference: ParsedText, answer: ParsedText, prompt: ParsedText) -> bool:
    """Whether `answer` lacks the phrase `reference`, in a language and script where the rules would find it."""
    if reference.script != answer.script or reference.script == "other" or not reference.word_keys:
        return False
    symbol = _SYMBOL.match(answer.folded)
    if symbol and symbol[0].lower() not in prompt.folded.lower() and not _SYMBOL.match(reference.folded):
        return False
    is_bare_name = len(answer.tokens) <= MAX_BARE_WORDS and (not prompt.folded or _is_name(answer))
    are_single_names = all(_SINGLE_NAME.fullmatch(text.folded) for text in (reference, answer))
    if not (is_language_known(answer, prompt) or is_bare_name or are_single_names):
        return False
    if has_shared_word(reference, answer, prompt):
        return _is_other_name(reference, answer) or _shares_only_title(reference, answer, prompt)
    if reference.script == "latin":
        return True
    # A Japanese word can be written in kanji or in kana, so only text of the same kind is a different word.
    expected_kinds = {len(key) == 1 for key in get_key_words(reference, prompt)}
    return any((len(key) == 1) in expected_kinds for key in answer.word_keys - prompt.word_keys)


def _is_name(text: ParsedText) -> bool:
    return len(text.tokens) > 1 and all(token[0][0].isupper() and token[0].isascii() for token in text.tokens)


def _is_other_name(reference: ParsedText, answer: ParsedText) -> bool:
    """Whether both are names that differ only in the last word, as Mount Aso and Mount Fuji do."""
    if not (_is_name(reference) and _is_name(answer)):
        return False
    *expected_prefix, expected_key = reference.token_string.split()
    *actual_prefix, actual_key = answer.token_string.split()
    return expected_prefix == actual_prefix and expected_key[0] != actual_key[0]


def _shares_only_title(name: ParsedText, answer: ParsedText, prompt: ParsedText) -> bool:
    """Whether `answer` has just one word of a long name, and not the last: Chef, of "Executive Chef Ann Lee"."""
    if not _is_name(name) or len(name.word_keys) < 3 or len(answer.tokens) <= MAX_BARE_WORDS:
        return False
    shared_keys = name.word_keys & answer.word_keys - prompt.word_keys
    return (
        len(shared_keys) == 1
        and get_word_key(name.tokens[-1][0]) not in shared_keys
        and len(name.word_keys - answer.word_keys) > 1
        and not _is_abbreviation(name, answer, prompt)
    )


def get_key_words(reference: ParsedText, prompt: ParsedText) -> frozenset[str]:
    """Returns the keys of the words that `reference` adds to `prompt`, or of all its words if it adds none."""
    return (reference.word_keys - prompt.word_keys) or reference.word_keys


def has_shared_word(reference: ParsedText, answer: ParsedText, prompt: ParsedText) -> bool:
    """Whether `answer` has a key word of `reference`, in any spelling or as an abbreviation."""
    expected_keys = get_key_words(reference, prompt)
    actual_keys = answer.word_keys - prompt.word_keys
    if reference.script == "japanese":
        # One shared kanji is no shared word, unless one text abbreviates the other, as 東大 does 東京大学.
        kanji_pairs = _KANJI_PAIR.findall(reference.folded)
        words = [" ".join(key) for key in expected_keys if len(key) > 1] + [" ".join(pair) for pair in kanji_pairs]
        is_abbreviation = expected_keys <= answer.word_keys or actual_keys <= reference.word_keys
        return (
            is_abbreviation
            or any(word in answer.token_string for word in words)
            or any(len(key) > 1 for key in expected_keys & actual_keys)
        )
    if (
        expected_keys & answer.word_keys
        or _is_abbreviation(reference, answer, prompt)
        or _is_abbreviation(answer, reference, prompt)
    ):
        return True
    return any(_is_variant(expected, actual) for expected in expected_keys for actual in actual_keys)


def _is_variant(expected: str, actual: str) -> bool:
    """Whether two word keys may be spellings, compounds or derivations of one word."""
    shorter, longer = sorted((expected, actual), key=len)
    if len(shorter) < 3:
        return False
    if longer.startswith(shorter[:5]) or (longer.endswith(shorter) and len(longer) > len(shorter) + 2):
        return True
    # A transliteration can change the first letter of a long name, as in Tchaikovsky and Chaikovsky.
    if (expected[0] != actual[0] and (len(shorter) < 7 or longer[1:] != shorter)) or len(longer) > len(shorter) + 2:
        return False
    return SequenceMatcher(None, expected, actual).ratio() >= MIN_SPELLING_SIMILARITY


def _is_abbreviation(short_text: ParsedText, long_text: ParsedText, prompt: ParsedText) -> bool:
    """Whether an acronym in `short_text` starts like the initials of words in `long_text`: USA, United States."""
    acronyms = [word for word in set(_ACRONYM.findall(short_text.folded)) if word not in prompt.folded.upper()]
    if not acronyms:
        return False
    words = [word for word in _LETTERS.findall(long_text.folded) if word.lower() not in markers.STOP_WORDS]
    initials = "".join(word[0] for word in words)
    return any(acronym in initials.upper() or acronym[: max(len(acronym) - 1, 2)] in initials for acronym in acronyms)


def remove_prompt_words(reference: ParsedText, prompt: ParsedText) -> ParsedText | None:
    """Returns "Coral" for the phrase "Coral Sea" and a prompt that asks which sea."""
    if reference.script != "latin" or markers.NEGATION.search(reference.folded):
        return None
    tokens = [token for token in reference.tokens if get_word_key(token[0]) not in prompt.word_keys]
    if not 0 < len(tokens) < len(reference.tokens) or markers.CHOICE_QUESTION.search(prompt.folded):
        return None
    return ParsedText(reference.folded[tokens[0].start() : tokens[-1].end()])


def remove_middle_name(reference: ParsedText, prompt: ParsedText) -> ParsedText | None:
    """Returns "Ann Lee" for "Ann Mae Lee", if `prompt` asks for a person."""
    words = reference.folded.split()
    is_person = len(words) == 3 and _is_name(reference) and _PERSON_QUESTION.search(prompt.folded)
    return ParsedText(f"{words[0]} {words[2]}") if is_person else None


def find_key_phrase(reference: ParsedText, prompt: ParsedText) -> ParsedText | None:
    """Returns the name that a sentence adds to an open question: Paris, of "The capital of France is Paris"."""
    if not markers.OPEN_QUESTION.search(prompt.folded) or markers.CHOICE_QUESTION.search(prompt.folded):
        return None
    key_words = reference.word_keys - prompt.word_keys
    tokens = [token for token in reference.tokens if get_word_key(token[0]) in key_words]
    if not tokens or markers.NEGATION.search(reference.folded):
        return None
    phrase = ParsedText(reference.folded[tokens[0].start() : tokens[-1].end()])
    is_name = all(token[0][0].isupper() or not token[0].isascii() for token in tokens)
    is_contiguous = len(phrase.tokens) == len(tokens) and phrase.word_keys == key_words
    return phrase if is_name and is_contiguous and is_phrase(phrase) else None
