"""Faults in a sentence that code can prove. They fail a case even when it has a judge."""

import calendar
import re
from functools import cached_property
from itertools import chain

from shinsa.core import Message, Verdict
from shinsa.metrics.evidence.conversation import CITATION, EvidenceHistory
from shinsa.metrics.evidence.ids import EXAMPLE_MARKER, collect_id_formats, find_invented_id
from shinsa.metrics.evidence.verdicts import build_unsupported
from shinsa.text.facts.source_index import Passage, iterate_fields, parse_passage
from shinsa.text.facts.terms import Term

_INLINE_CODE = re.compile(r"`[^`]*`")
_SUBSCRIPTED_NAME = re.compile(r"\w(?:\[\d+\])*\Z", re.ASCII)
_MAX_SUBSCRIPTS_LENGTH = 20
_REFERENCE_ENTRY = re.compile(rf"^[ >*-]*({CITATION.pattern}):? *\S", re.MULTILINE | re.IGNORECASE)
_MAX_CITATION = 99

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_JAPANESE_WEEKDAYS = "月火水木金土日"
_WEEKDAY = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in _WEEKDAYS)
_WEEKDAY_BEFORE = re.compile(rf"\b({_WEEKDAY}),? (?:the )?\Z")
_WEEKDAY_AFTER = re.compile(rf" ?\(({_WEEKDAY}|[{_JAPANESE_WEEKDAYS}])(?:曜日?)?\)|([{_JAPANESE_WEEKDAYS}])曜")
_DATE_RANGE = re.compile(r"[–~]|から| (?:to|through|and) |[A-Za-z] \d+\w* ?-|\A\d+\w* ?- ?\d+\w* |日-")
_MAX_WEEKDAY_LENGTH = len("Wednesday, the ")


class FaultFinder:
    """Checks the sentences of one answer against the sources that preceded it."""

    def __init__(self, answer: str, conversation: EvidenceHistory) -> None:
        self._conversation = conversation
        # The answer may number its own list of references.
        self._own_references = {match[1] for match in _REFERENCE_ENTRY.finditer(answer)}

    def check_sentence(self, verdict_id: str, text: str) -> Verdict | None:
        """Returns a failing verdict if `text` is certainly unsupported."""
        sentence = parse_passage(text)
        reason = self._find_invented_id(sentence) or self._find_dangling_citation(text)
        reason = reason or _find_wrong_weekday(sentence, self._conversation)
        if not reason:
            return None
        return build_unsupported(verdict_id, text, reason, self._conversation.sources.find_nearest(sentence.tokens))

    def _find_invented_id(self, sentence: Passage) -> str | None:
        if self._conversation.sources.id_parts >= sentence.id_parts:
            return None
        invented_id = find_invented_id(sentence, self._conversation, lambda: self._id_formats)
        return invented_id and Message(t'The id "{invented_id}" is in no source.')

    @cached_property
    def _id_formats(self) -> set[str]:
        arguments = (iterate_fields(call.args) for call in self._conversation.calls)
        return collect_id_formats(chain(*self._conversation.sources.evidence_fields.values(), *arguments))

    def _find_dangling_citation(self, sentence: str) -> str | None:
        conversation = self._conversation
        if not conversation.is_complete or not (conversation.documents or conversation.calls):
            return None
        text = _INLINE_CODE.sub("", sentence)
        for match in CITATION.finditer(text):
            is_subscript = _SUBSCRIPTED_NAME.search(text, max(match.start() - _MAX_SUBSCRIPTS_LENGTH, 0), match.start())
            if is_subscript or text.startswith("(", match.end()) or match[0] in self._own_references:
                continue
            if int(match[1]) not in self._document_numbers and not EXAMPLE_MARKER.search(text):
                return Message(t"The citation {match[0]} refers to no document.")
        return None

    @cached_property
    def _document_numbers(self) -> set[int]:
        """Every number that could denote a document. It errs toward including a number."""
        documents, sources = self._conversation.documents, self._conversation.sources
        numbers = {int(label) for passage in sources.passages for label in CITATION.findall(passage.text)}
        if not self._conversation.calls and all(CITATION.match(document.lstrip()) for document in documents):
            return numbers
        numbers |= {number for number in range(_MAX_CITATION + 1) if str(number) in sources.id_parts}
        # A single text or result may hold several documents, so each of its lines counts as one.
        containers = [call.result for call in self._conversation.calls] + (documents if len(documents) == 1 else [])
        line_count = sum(
            len(str(item).splitlines())
            for container in containers
            for field in iterate_fields(container)
            for item in (field.value if isinstance(field.value, list) else [field.value])
        )
        document_count = line_count + (len(documents) if len(documents) > 1 else 0)
        return numbers | set(range(min(document_count, _MAX_CITATION) + 1))


def _find_wrong_weekday(sentence: Passage, conversation: EvidenceHistory) -> str | None:
    """Checks a weekday next to a date that the evidence gives with its year."""
    for term in sentence.values:
        if (
            term.kind != "date"
            or term.key != term.alternate_key
            or (stated_weekday := _read_weekday(sentence.folded, term)) is None
        ):
            continue
        stated_year, month, day = term.key
        dates = [source.key for source, _ in conversation.sources.dates_and_times.values() if source.kind == "date"]
        years = {date[0] for date in dates if date[1:] == (month, day) and date[0]}
        if len(years) != 1 or not day or stated_year not in (0, *years):
            continue
        year = years.pop()
        if (
            day > calendar.monthrange(year, month)[1]
            or (actual := calendar.weekday(year, month, day)) == stated_weekday
        ):
            continue
        # The agent may be repeating or correcting a mistake of a source or of the user.
        if not _mentions_weekday(conversation.sources.passages, stated_weekday):
            return Message(
                t"{year}-{month:02}-{day:02} is a {Message(_WEEKDAYS[actual])}, not a "
                t"{Message(_WEEKDAYS[stated_weekday])}."
            )
    return None


def _mentions_weekday(passages: list[Passage], weekday: int) -> bool:
    name, japanese_name = _WEEKDAYS[weekday], _JAPANESE_WEEKDAYS[weekday]
    pattern = re.compile(rf"\b{name[:3]}(?:{name[3:]})?\b|{japanese_name}曜|\({japanese_name}\)", re.IGNORECASE)
    return any(pattern.search(passage.folded) for passage in passages)


def _read_weekday(folded: str, date: Term) -> int | None:
    """Returns the weekday written next to `date`, from 0 for Monday. The ends of a date range are not read."""
    if _DATE_RANGE.search(date.text):
        return None
    match = _WEEKDAY_AFTER.match(folded, date.end)
    match = match or _WEEKDAY_BEFORE.search(folded, max(date.start - _MAX_WEEKDAY_LENGTH, 0), date.start)
    if not match:
        return None
    name = match[match.lastindex or 1]
    if name in _JAPANESE_WEEKDAYS:
        return _JAPANESE_WEEKDAYS.index(name)
    return [weekday[:3] for weekday in _WEEKDAYS].index(name[:3])
