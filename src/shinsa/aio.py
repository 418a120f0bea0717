"""Every operation of `shinsa` as a coroutine function, with the same name and arguments.

Loading agents and data, and other blocking steps, run in worker threads. Cancelling an evaluation leaves a run that
`resume` can finish. Operations inside `open_resources()` share each model's rate limit:

    >>> import asyncio
    >>> from shinsa import aio
    >>> rows = [{"prompt": "a", "reference": "A"}]
    >>> async def main():
    ...     async with aio.open_resources():
    ...         agents = [lambda prompt: prompt, lambda prompt: prompt.upper()]
    ...         return await asyncio.gather(*(aio.evaluate(rows, ["exact_match=1"], agent=agent) for agent in agents))
    >>> [run.passed for run in asyncio.run(main())]
    [False, True]
"""

from shinsa.api import advice, backup, comparison, deployments, evaluation, generation, run, video
from shinsa.api.ground_truth import alignment, calibration, guidelines
from shinsa.api.ground_truth.audit import audit_async
from shinsa.api.resources import open_resources as open_resources
from shinsa.api.sync import make_async

advise = advice.advise_async
align_judge = alignment.align_judge_async
analyze_video = video.analyze_video_async
audit = audit_async
compare = comparison.compare_async
compare_agents = comparison.compare_agents_async
evaluate = evaluation.evaluate_async
generate_cases = generation.generate_cases_async
generate_rubrics = generation.generate_rubrics_async
infer = evaluation.infer_async
resume = evaluation.resume_async

activate_guidelines = make_async(guidelines.activate_guidelines)
backup_store = make_async(backup.backup_store)
calibrate = make_async(calibration.calibrate)
deploy = make_async(deployments.deploy)
deployed = make_async(deployments.deployed)
export_guidelines = make_async(guidelines.export_guidelines)
import_guidelines = make_async(guidelines.import_guidelines)
list_guidelines = make_async(guidelines.list_guidelines)
load_run = make_async(run.load_run)
restore_store = make_async(backup.restore_store)
