"""Ids that occur in no source, in a call's arguments or in an answer."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from shinsa.core import ToolCall
from shinsa.metrics.evidence.conversation import EvidenceHistory
from shinsa.text.facts.source_index import Field, Passage, split_id, split_key
from shinsa.text.facts.values import get_id_key

MIN_ID_LENGTH = 5
MIN_ID_DIGITS = 3
MAX_ID_LENGTH = 254
MAX_LABEL_LENGTH = 48

# Only a business system can issue the id of one of these records, so common knowledge cannot supply it.
_RECORD = (
    "order|booking|reservation|confirmation|tracking|ticket|invoice|transaction|claim|case|receipt|shipment|account"
    "|customer|member|employee|payment|refund|return|reference|coupon|promo|voucher|flight"
)
_JAPANESE_RECORD = "注文|予約|受付|確認|追跡|伝票|申請|請求書?|取引|会員|顧客|社員|口座|チケット|問い?合わ?せ|整理"
_RECORD_KEY = re.compile(
    rf"(?:.* )?(?:{_RECORD})s?(?: (?:id|no|number|code|ref|reference)s?)?|.*(?:{_JAPANESE_RECORD})(?:番号|コード|id)"
)
_ID_KEY = re.compile(r"(?:.*[^a-z])?(?:id|uuid|sku)s?")
_PUBLIC_KEY = re.compile(
    r"\b(?:model|region|zone|timezone|locale|language|country|city|currency|series|indicator|dataset|paper|arxiv|gene"
    r"|protein|taxon|chain|station|license|voice|cve|cwe)\b"
)
_PUBLIC_ID = re.compile(
    r"(?:ISO|IEC|IEEE|RFC|CVE|CWE|JIS|ANSI|ASTM|NIST|PEP|SHA|AES|RSA|UTF|ICD|COVID)(?![a-z])|\d{4}-(?:\d\d|[QHW]\d)",
    re.IGNORECASE,
)
_ID_WITH_DIGITS = re.compile(r"#?(?=.*\d)[\w.:/-]{1,80}", re.ASCII)
_UPPER_CASE_ID = re.compile(r"[A-Z]{5,}|[A-Z]+(?:-[A-Z]+)+")
_INDEX = re.compile(r"[a-z_-]*\d{1,2}")
_EMAIL = re.compile(r"[\w.+-]+@[\w-]+\.[\w.-]+", re.ASCII)
_PREFIXED_NUMBER = re.compile(r"#?[A-Za-z_-]*\d+")

_ANSWER_ID = re.compile(r"(?<![\w#./@-])#?[A-Za-z\d]++(?:[-_][A-Za-z\d]++)*+(?![@/]|[.,:]\w)", re.ASCII)
_ID_LABEL = re.compile(
    rf"(?:\b(?:{_RECORD}) (?:id|number|code|reference)(?: is)?|(?:{_JAPANESE_RECORD})(?:番号|コード|ID)は?)"
    r"[ :、「\"']*\Z",
    re.IGNORECASE,
)
_RECORD_NOUN = re.compile(rf"(?:\b(?:{_RECORD})|{_JAPANESE_RECORD}) ?\Z", re.IGNORECASE)
_SERIAL = re.compile(r"#[A-Z]*\d{4,}|[A-Z]{1,4}-\d{4,}")
_PLACEHOLDER = re.compile(r"(?:\A|\D)(?:0*1234?5?6?7?8?9?0?|0+1?|9+)\Z|XXX", re.IGNORECASE)
_REQUEST_TO_GENERATE = re.compile(
    r"generat|make up|invent|fictional|dummy|sample|example|template|\bnext\b|生成|採番|架空|ダミー|サンプル|例|次の",
    re.IGNORECASE,
)
EXAMPLE_MARKER = re.compile(
    r"e\.g\b|ex[ae]mpl|for instance|such as|\blike\b|\bformat|\bsample|\bsay,|ejemplo|esempio|beispiel|z\. ?b\."
    r"|например|예[:를시]|例|たとえば|ような|形式",
    re.IGNORECASE,
)


def find_invented_arguments(
    call: ToolCall, conversation: EvidenceHistory, exempt_globs: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Yields the name and value of each id argument that has no source. Exempt arguments become sources."""
    stack: list[tuple[str, Any]] = list(reversed(call.args.items()))
    while stack:
        name, value = stack.pop()
        if any(fnmatchcase(path, glob) for glob in exempt_globs for path in (name, f"{call.name}.{name}")):
            conversation.sources.add(value)
        elif isinstance(value, dict):
            # The agent numbers the items of a plan or form that it writes.
            items = [(key, item) for key, item in value.items() if not (key == "id" and _INDEX.fullmatch(str(item)))]
            stack += reversed(items)
        elif isinstance(value, list):
            stack += [(name, item) for item in reversed(value)]
        elif _is_id_argument(name, value) and _is_invented(str(value), conversation):
            yield name, str(value)


def _is_id_argument(name: str, value: Any) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | str) or len(text := str(value)) > MAX_ID_LENGTH:
        return False
    key = " ".join(split_key(name))
    if _PUBLIC_KEY.search(key) or _PUBLIC_ID.match(text) or text in ("0", "-1"):
        return False
    if _EMAIL.fullmatch(text):
        return True
    has_id_suffix = bool(_ID_KEY.fullmatch(key))
    if not _RECORD_KEY.fullmatch(key):
        return has_id_suffix and bool(_ID_WITH_DIGITS.fullmatch(text))
    if " " in key or not key.isascii():
        return bool(_ID_WITH_DIGITS.fullmatch(text) or _UPPER_CASE_ID.fullmatch(text))
    # A bare noun can also name a quantity or an option, as in `payment=250` or `order="desc"`.
    return bool(_SERIAL.fullmatch(text))


def _is_invented(text: str, conversation: EvidenceHistory) -> bool:
    """An id has a source if each of its parts has one. A prefix may be added: "order 1234567" gives #W1234567."""
    parts = split_id(text)
    if _PREFIXED_NUMBER.fullmatch(text):
        parts = parts[-1:]
    if not conversation.is_complete or conversation.sources.id_parts.issuperset(parts):
        return False
    is_long_number = len(parts) == 1 and len(parts[0]) > 2
    typed_form = parts[0] if is_long_number else get_id_key(text)
    return len(typed_form) < 3 or typed_form not in conversation.compact_prompts


def find_invented_id(
    sentence: Passage, conversation: EvidenceHistory, get_formats: Callable[[], set[str]]
) -> str | None:
    """Returns an id without a source that `sentence` labels as a record's id, or that has a known id format."""
    text = sentence.folded
    for match in _ANSWER_ID.finditer(text):
        if _may_be_id(match[0]) and _is_invented(match[0], conversation) and _is_record_id(match, get_formats):
            is_illustration = EXAMPLE_MARKER.search(text) or text.endswith("?")
            return None if is_illustration or _REQUEST_TO_GENERATE.search(conversation.prompt) else match[0]
    return None


def _may_be_id(text: str) -> bool:
    return len(text) >= MIN_ID_LENGTH and sum(map(str.isdigit, text)) >= MIN_ID_DIGITS and not _PUBLIC_ID.match(text)


def _is_record_id(match: re.Match[str], get_formats: Callable[[], set[str]]) -> bool:
    candidate = match[0]
    prefix = match.string[max(match.start() - MAX_LABEL_LENGTH, 0) : match.start()]
    if _ID_LABEL.search(prefix):
        return True
    if _PLACEHOLDER.search(candidate):
        return False
    if _SERIAL.fullmatch(candidate) and _RECORD_NOUN.search(prefix):
        return True
    return not candidate[0].isdigit() and _get_format(candidate) in get_formats()


def _get_format(text: str) -> str:
    return re.sub(r"\d", "0", text.lstrip("#"))


def collect_id_formats(fields: Iterable[Field]) -> set[str]:
    """Returns the formats of record ids. A product's id needs a separator, because X200 may be a public name."""
    formats = set()
    for field in fields:
        if isinstance(field.value, str) and len(field.value) <= MAX_ID_LENGTH:
            key = " ".join(split_key(field.key))
            has_separator = "-" in field.value or "_" in field.value
            is_id = _RECORD_KEY.fullmatch(key) or (has_separator and _ID_KEY.fullmatch(key))
            if is_id and not _PUBLIC_KEY.search(key):
                formats.add(_get_format(field.value))
    return formats
