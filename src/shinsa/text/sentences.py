"""Sentences of English and Japanese text, plain or Markdown."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

BlockKind = Literal["prose", "heading", "bullet", "numbered", "row", "code"]


class Block(NamedTuple):
    """A line of prose, heading, list item, table row or fenced code block, without its marker."""

    kind: BlockKind
    start: int
    end: int


_LINE = re.compile(r"[^\r\n\u2028\u2029]+")
_FENCE = re.compile(r"\s*(`{3,}+(?!.*`)|~{3,})")
_HORIZONTAL_RULE = re.compile(r"[\s|:*_=+─━-]*")
_MARKER = re.compile(
    r"""[\s>]*+(?:
        (?P<heading>\#{1,6}\s+(?:\d{1,3}[.．]\s+)?)
      | (?P<bullet>[-*+–]\s+(?:\[[ xX]\]\s+)?|[•・･●○◦▪■□◆◇]\s*)
      | (?P<numbered>\d{1,3}(?:[.．](?!\d)|[)）])\s*|[(（]\d{1,3}[)）]\s*|[①-⑳]\s*)
      | (?P<row>(?=\|))
    )?""",
    re.VERBOSE,
)
_CODE = re.compile(r"`[^`]+`")
_BRACKET_PAIRS = dict(zip('「『（(【[“〈《"', '」』）)】]”〉》"', strict=True))
_BRACKET = re.compile(f"[{re.escape(''.join([*_BRACKET_PAIRS, *_BRACKET_PAIRS.values()]))}]")
_TERMINATOR = re.compile(r"""([.!?。｡．！？‼⁉]++)((?:[」』）)】\]”’"'〉》]|[*_]++(?!\w))*+)(?:\[\^?\d{1,3}\])*+""")
_NEXT_WORD = re.compile(r"""\s*+["“‘'(\[*_]*+(\w*)(\.?)""")
_LAST_WORD = re.compile(r"[\w.]*\Z", re.ASCII)
_JAPANESE = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]")
_JAPANESE_CONTINUATION = re.compile(r"[、，,とっのがをはにでもやへ]|など|から")
_WORD = re.compile(r"[^\W_]")
_CITATIONS = re.compile(r"(?:\s*\[\^?\d{1,3}\])+\s*")
_ITEM_NUMBER = re.compile(r"\d{1,2}\.")
_DOTTED_ABBREVIATION = re.compile(r"(?:[a-z]{1,2}\.)+[a-z]|[a-z]")

_NON_FINAL_ABBREVIATION = re.compile(
    r"mrs?|ms|dr|prof|rev|hon|capt|lt|sgt|mt|vs?|cf|e\.g|i\.e|p\.s|p\.p\.s|viz|approx|incl|esp"
)
_ABBREVIATION_BEFORE_NUMBER = re.compile(
    r"nos?|figs?|vol|pp?|ch|sec|art|ver|ext|tel|ca|est|max|min|rs|jan|feb|mar|apr|ju[nl]|aug|sept?|oct|nov|dec"
)
_AMBIGUOUS_ABBREVIATION = re.compile(
    r"etc|al|inc|ltd|co|corp|bros|jr|sr|st|ave|blvd|rd|dept|univ|gen|gov|sen|rep|col|ft|oz|lbs?|hrs?|mins?"
    r"|mon|tues?|thur?s?|fri|jan|feb|apr|aug|sept?|oct|nov|dec"
)
_SENTENCE_START_WORD = re.compile(
    r"A|An|The|Th(?:is|at|ese|ose|ey|eir|ere|en)|It|Its|I|We|You|Your|He|She|His|Her|Our|My|But|And|So|If|In|On|At|For"
    r"|As|To|However|Please|Wh(?:at|en|ere|ich|ile|o|y)|How|Would|Do|Does|Is|Are|Can|Let|After|Before|Also|Here"
)
_MAX_ENCLOSED_LENGTH = 300


def split_sentences(text: str) -> list[str]:
    """Returns the sentences in order, each an exact substring.

    A table row or a fenced code block counts as one. List and heading markers are omitted.
    """
    return [text[start:end] for start, end in find_sentence_spans(text)]


def find_sentence_spans(text: str) -> list[tuple[int, int]]:
    """Returns each sentence's start and end in `text`."""
    spans = []
    for kind, start, end in split_blocks(text):
        if kind in ("row", "code"):
            spans.append((start, end))
        else:
            spans += [(start + first, start + last) for first, last in _find_prose_spans(text[start:end])]
    return spans


def split_blocks(text: str) -> list[Block]:
    """Returns the text's blocks. Horizontal rules and blank lines are omitted, and wrapped lines are joined."""
    parsed_blocks: list[Block] = []
    lines = _LINE.finditer(text)
    for line in lines:
        content = line[0].rstrip()
        if fence := _FENCE.match(content):
            end = line.start() + len(content)
            for code_line in lines:
                if code_line[0].strip():
                    end = code_line.start() + len(code_line[0].rstrip())
                if code_line[0].strip().startswith(fence[1]):
                    break
            parsed_blocks.append(Block("code", line.start() + fence.start(1), end))
        elif (
            not _HORIZONTAL_RULE.fullmatch(content)
            and (marker := _MARKER.match(content))
            and marker.end() < len(content)
        ):
            kind: BlockKind = marker.lastgroup or "prose"  # type: ignore[assignment]
            block = Block(kind, line.start() + marker.end(), line.start() + len(content))
            if parsed_blocks and _is_wrapped(text, parsed_blocks[-1], block):
                parsed_blocks[-1] = parsed_blocks[-1]._replace(end=block.end)
            else:
                parsed_blocks.append(block)
    return parsed_blocks


def _is_wrapped(text: str, previous: Block, current: Block) -> bool:
    if current.kind != "prose" or previous.kind in ("heading", "row", "code"):
        return False
    if text.count("\n", previous.end, current.start) != 1:
        return False
    last_character = text[previous.end - 1]
    # A short line ends in a deliberate line break, as in a plain list of names.
    is_full_line = (
        previous.end - previous.start >= 40 and text[current.start].islower() and last_character not in ".!?:"
    )
    return is_full_line or last_character in "、，"


def _find_prose_spans(text: str) -> list[tuple[int, int]]:
    spans: list[tuple[int, int]] = []
    start = 0
    for end in [*_iterate_boundaries(text), len(text)]:
        segment = text[start:end]
        is_trailer = not _WORD.search(segment) or _CITATIONS.fullmatch(segment)
        follows_item_number = len(spans) > 1 and _ITEM_NUMBER.fullmatch(text, *spans[-1])
        if spans and segment.strip() and (is_trailer or follows_item_number):
            spans[-1] = (spans[-1][0], end)
        elif segment.strip():
            spans.append((end - len(segment.lstrip()), end))
        start = end
    return spans


def _iterate_boundaries(text: str) -> Iterator[int]:
    enclosed_spans = _find_enclosed_spans(text)
    for terminator in _TERMINATOR.finditer(text):
        while enclosed_spans and enclosed_spans[-1][1] <= terminator.end():
            enclosed_spans.pop()
        if (
            terminator.end() < len(text)
            and not (enclosed_spans and enclosed_spans[-1][0] < terminator.start())
            and _ends_sentence(text, terminator)
        ):
            yield terminator.end()


def _find_enclosed_spans(text: str) -> list[tuple[int, int]]:
    """Returns the quotes, brackets and inline code inside a sentence, in reverse order."""
    spans = [code.span() for code in _CODE.finditer(text)]
    open_brackets: list[tuple[str, int]] = []
    for bracket in _BRACKET.finditer(text):
        if open_brackets and open_brackets[-1][0] == bracket[0]:
            start = open_brackets.pop()[1]
            if bracket.end() - start <= _MAX_ENCLOSED_LENGTH and (start, bracket.end()) != (0, len(text)):
                spans.append((start, bracket.end()))
        elif bracket[0] in _BRACKET_PAIRS and not (
            bracket[0] == '"' and text[bracket.start() - 1 : bracket.start()].isdigit()
        ):
            open_brackets.append((_BRACKET_PAIRS[bracket[0]], bracket.start()))
    return sorted(spans, reverse=True)


def _ends_sentence(text: str, terminator: re.Match[str]) -> bool:
    punctuation, closing_marks = terminator.groups()
    before, after = text[terminator.start() - 1 : terminator.start()], text[terminator.end()]
    if not punctuation.isascii() or _JAPANESE.match(before):
        if punctuation in ("．", ".") and not after.isspace():
            # In 3．5 or 資料.pdf the dot is part of a word.
            return not before.isdigit() and not (after.isalnum() and not _JAPANESE.match(after))
        if closing_marks or "。" not in punctuation:
            return (
                not _JAPANESE_CONTINUATION.match(text, terminator.end())
                if closing_marks
                else not text.startswith(("と", "っ"), terminator.end())
            )
        return True
    if not after.isspace():
        return False
    next_word = _NEXT_WORD.match(text, terminator.end())
    assert next_word
    if (closing_marks.strip("*_") or punctuation.startswith("..")) and next_word[1][:1].islower():
        return False
    return punctuation != "." or bool(closing_marks) or _is_full_stop(text, terminator.start(), next_word)


def _is_full_stop(text: str, period_offset: int, next_word: re.Match[str]) -> bool:
    last_word = _LAST_WORD.search(text, max(period_offset - 12, 0), period_offset)
    assert last_word
    word = last_word[0].lower()
    if text[last_word.start() - 1 : last_word.start()] in ("'", "’"):
        return True
    if word.isdigit():
        return last_word.start() > 3 or bool(text[: last_word.start()].strip("*_"))
    if _NON_FINAL_ABBREVIATION.fullmatch(word) or (
        _ABBREVIATION_BEFORE_NUMBER.fullmatch(word) and next_word[1][:1].isdigit()
    ):
        return False
    if _DOTTED_ABBREVIATION.fullmatch(word) or _AMBIGUOUS_ABBREVIATION.fullmatch(word):
        return bool(_SENTENCE_START_WORD.fullmatch(next_word[1])) and not next_word[2]
    return True
