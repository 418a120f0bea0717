"""The work manual: its model, review flags and exports."""
