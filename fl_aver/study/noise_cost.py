"""What privacy noise cost. Only a simulation can tell, by running the same federation again without it."""

import traceback
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from fl_aver.errors import describe_failure
from fl_aver.federation.privacy import Privacy
from fl_aver.progress import console
from fl_aver.results.differences import Scored
from fl_aver.results.folder import Run, amend_summary
from fl_aver.study.config import Study
from fl_aver.study.run import run_study


def add_noise_cost(study: Study, run: Run) -> None:
    """The private run is finished by now, so a failure here is recorded and does not end the study."""
    if run.epsilon is None or run.main_arm != "federated":
        return
    console.print("Running the same federation without noise, to measure what the noise costs.")
    try:
        amend_summary(run, without_noise=_without_noise(study, run))
    except Exception as error:
        reason = describe_failure(error)
        console.print(f"The run without noise failed, and the private run stands: {reason or traceback.format_exc()}")
        amend_summary(run, without_noise_failure=reason or repr(error))


def _without_noise(study: Study, run: Run) -> dict[str, float]:
    # Its model has no protection, so it must not stay beside the one that has.
    with TemporaryDirectory() as scratch:
        bare = replace(study, arms=("federated",), refit=False, embeddings=False, membership=False)
        twin = run_study(replace(bare, privacy=Privacy(), output_dir=Path(scratch)))
    cost = Scored.of(twin).minus(Scored.of(run))
    return {"uar": twin.score("federated"), **vars(cost)}
