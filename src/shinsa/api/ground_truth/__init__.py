"""The operations that use reviewers' labels: labelling, calibration, audit and judge alignment."""
