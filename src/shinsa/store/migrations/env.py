"""Alembic's entry point. It migrates the connection that `shinsa.store.database` passes to it."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
with context.begin_transaction():
    context.run_migrations()
