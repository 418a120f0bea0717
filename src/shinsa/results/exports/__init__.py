"""One run as JSON, JUnit and CSV."""
