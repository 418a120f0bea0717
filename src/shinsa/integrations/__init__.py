"""Adapters. Only these packages import an agent framework or Ray."""
