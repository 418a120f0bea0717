"""Tables for runs, jobs, judge votes and labels."""
