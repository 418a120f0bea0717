"""Helpers that run cases against an agent."""

import asyncio

from shinsa.agents.loader import load_agent
from shinsa.agents.runner import run_case
from shinsa.agents.worker.agent import WorkerAgent
from shinsa.core import Case, Turn


def build_prompt_case(*prompts, **fields):
    return Case("case", [Turn(prompt) for prompt in prompts or ["hi"]], **fields)


def run_all(target, cases, timeout=20, **options):
    """Checks the cases, runs them concurrently, and closes the agent."""
    agent = load_agent(target, **options)

    def run(case):
        if isinstance(agent, WorkerAgent):
            return agent.run_case(case, None, None, timeout)
        return run_case(agent, case, timeout=timeout)

    async def main():
        try:
            return await asyncio.gather(*map(run, cases))
        finally:
            await agent.close()

    for case in cases:
        agent.validate_case(case)
    return asyncio.run(main())


def run_one(target, case=None, **options):
    return run_all(target, [case or build_prompt_case()], **options)[0]
