"""Declarative checks: rubrics that code decides without a judge.

A check is data: a kind, literal strings and two bounds. No part of it is executed or compiled as a pattern.
"""

from shinsa.metrics.checks.check import Check, parse_check
from shinsa.metrics.checks.schema import CHECK_GUIDE, CHECK_SCHEMA, parse_generated_check

__all__ = ["CHECK_GUIDE", "CHECK_SCHEMA", "Check", "parse_check", "parse_generated_check"]
