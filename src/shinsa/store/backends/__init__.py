"""SQLite and Postgres backends."""
