"""Reads SRT and WebVTT files, in which each cue is a step."""

import html
import re

from shinsa.core import InputError, Message, Step
from shinsa.formats.steps import read_step

_TAG = re.compile(r"</?(?:[bicuv]|font|lang|ruby|rt)(?:[ .][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}", re.IGNORECASE)
_BLANK_LINES = re.compile(r"\n\s*\n")


def read_subtitles(text: str, name: str) -> list[Step]:
    """A cue's first line is the title, and its other lines are the description."""
    steps: list[Step] = []
    for block in filter(None, _BLANK_LINES.split("\n".join(text.strip().splitlines()))):
        lines = block.strip().split("\n")
        timing_indexes = [index for index, line in enumerate(lines) if "-->" in line]
        if not timing_indexes and lines[0].startswith(("WEBVTT", "NOTE", "STYLE", "REGION")):
            continue
        location = Message(t"{name}, cue {len(steps) + 1}")
        if len(timing_indexes) != 1:
            raise InputError(
                Message(
                    t"{location}: must have one line such as 00:00:01,000 --> 00:00:04,000, and end at a blank line."
                )
            )
        timing, *text_lines = lines[timing_indexes[0] :]
        start, _, end = timing.partition("-->")
        title, _, description = html.unescape(_TAG.sub("", "\n".join(text_lines))).strip().partition("\n")
        end = end.strip().replace("\t", " ").partition(" ")[0]  # cue settings may follow
        steps.append(read_step({"start": start, "end": end, "title": title, "description": description}, location))
    return steps
