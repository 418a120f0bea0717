"""Tokens, sentences and values in English and Japanese. No I/O."""
