"""What a job's rounds take, without what is done only once: a long training less a short one, in a warm process.

Arguments: a job's folder, and then the overrides of fl-aver's study. Without any, the plain loop is timed.
"""

import sys
import tempfile
from dataclasses import replace
from time import perf_counter

from fl_aver import api
from scripts.benchmarking import plain
from scripts.benchmarking.job import Job


def seconds(job: Job, overrides: list[str], rounds: int) -> float:
    if not overrides:
        start = perf_counter()
        plain.main(replace(job, rounds=rounds))
        return perf_counter() - start
    with tempfile.TemporaryDirectory() as output:
        own = [item for item in overrides if not item.startswith("federation.rounds=")]
        run = api.simulate(api.load_study([*own, f"federation.rounds={rounds}", f"output_dir={output}"]))
        return run.summary["timings"]["training"]


if __name__ == "__main__":
    job = Job.read(sys.argv[1])
    _, short, long = (seconds(job, sys.argv[2:], rounds) for rounds in (1, 2, job.rounds + 2))
    print(f"working {long - short}")
