"""Uses reviewers' labels: review queues, calibration and judge audits."""
