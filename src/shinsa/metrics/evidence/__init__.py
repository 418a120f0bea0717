"""The rules of `evidence_check`, one module for each kind of claim."""
