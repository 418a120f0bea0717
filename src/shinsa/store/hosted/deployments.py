"""Deployed agents with their revisions."""

from sqlalchemy import delete, select

from shinsa.core.hosting import Deployment
from shinsa.store import schema
from shinsa.store.database import Database


class DeploymentStore:
    """Stores one record for each deployed agent."""

    def __init__(self, database: Database) -> None:
        self._database, self._codec = database, database.codec

    def save(self, deployment: Deployment) -> None:
        row = {"id": deployment.id, "body": self._codec.dump(deployment)}
        self._database.write(self._database.build_upsert(schema.deployments), row)

    def list_all(self) -> list[Deployment]:
        rows = self._database.read(select(schema.deployments.c.body))
        return sorted((self._codec.load(row.body, Deployment) for row in rows), key=lambda record: record.created)

    def delete(self, agent: str) -> None:
        """Deletes the deployment with its sessions, memories and traces."""
        statement = delete(schema.deployments).where(schema.deployments.c.id == agent)
        self._database.run(lambda connection: connection.execute(statement))
