"""Compares an answer with its references, as far as code can do so without knowing what a sentence means."""
