"""Every route of the review."""

from fastapi import APIRouter

from shinsa.server.console.review import queues, rubrics, steps, videos

router = APIRouter()
for module in (queues, rubrics, steps, videos):
    router.include_router(module.router)
