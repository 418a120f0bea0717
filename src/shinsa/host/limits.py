"""Validates a revision's settings and parses its CPU and memory limits."""

import itertools
import math
import os
import re

import msgspec

from shinsa.core import InputError, Message
from shinsa.core.hosting import DeploySettings

_QUANTITY = re.compile(r"(\d{1,15}(?:\.\d+)?) ?([A-Za-z]*)")
_CPU_UNITS = {"": 1, "m": 0.001}
_MEMORY_UNITS = {"Mi": 2**20, "Gi": 2**30, "MiB": 2**20, "GiB": 2**30, "M": 10**6, "G": 10**9, "MB": 10**6, "GB": 10**9}
_core_counter = itertools.count()


def validate_settings(settings: DeploySettings) -> DeploySettings:
    try:
        settings = msgspec.convert(msgspec.to_builtins(settings), DeploySettings)
    except msgspec.ValidationError as error:
        raise InputError(Message(t"Invalid deploy settings: {error}")) from None
    if settings.min_instances > settings.max_instances:
        raise InputError(
            Message(t"min_instances ({settings.min_instances}) exceeds max_instances ({settings.max_instances}).")
        )
    parse_memory_limit(settings)
    parse_cpu_limit(settings)
    return settings


def parse_memory_limit(settings: DeploySettings) -> float | None:
    return _parse_quantity(settings.memory, _MEMORY_UNITS, "memory must be an amount with a unit, such as 512Mi or 8Gi")


def assign_cores(settings: DeploySettings) -> list[int]:
    """Returns the cores for the next instance, assigned round-robin. An empty list means all cores."""
    limit = parse_cpu_limit(settings)
    cores = sorted(os.sched_getaffinity(0)) if limit and hasattr(os, "sched_getaffinity") else []
    if not limit or math.ceil(limit) >= len(cores):
        return []
    return [cores[next(_core_counter) % len(cores)] for _ in range(math.ceil(limit))]


def parse_cpu_limit(settings: DeploySettings) -> float | None:
    return _parse_quantity(settings.cpu, _CPU_UNITS, "cpu must be a number of cores, such as 2 or 500m")


def _parse_quantity(text: str | None, units: dict[str, int] | dict[str, float], requirement: str) -> float | None:
    if text is None:
        return None
    match = _QUANTITY.fullmatch(text.strip())
    if not match or match[2] not in units or not float(match[1]):
        raise InputError(Message(t"{requirement}; got {text[:40]!r}."))
    return float(match[1]) * units[match[2]]
