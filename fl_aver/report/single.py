"""The report of one run."""

import yaml

from fl_aver.report import error_sections, gain_sections, projections, training_sections
from fl_aver.report.blocks import Report
from fl_aver.results import wording
from fl_aver.results.run import Run
from fl_aver.results.setup import guarantee, setup, setup_line
from fl_aver.results.verdict import verdict


def run_report(run: Run) -> Report:
    scored = [gain_sections.by_branch, gain_sections.by_client]
    if run.protocol.get("own_test_sets"):
        scored.reverse()  # Each site looks for its own gain first.
    # A coordinator may have its sites' scores without their counts.
    scored += [error_sections.by_emotion, error_sections.calibration] if len(run.decisions) else []
    always = [training_sections.training, training_sections.data, projections.embeddings, training_sections.membership]
    highlights = [
        (f"{wording.percent(run.score(arm))}%", f"UAR, {wording.ARM_TITLES[arm].lower()}") for arm in run.arms
    ]
    if (gain := run.gain()) and not run.is_never_federated("fused"):
        highlights.append((wording.points(gain.gain), f"Gain; 95% interval: {wording.interval(gain)}"))
    return Report(
        title=wording.corpus_title(run),
        study=f"{wording.protocol_line(run)}. {setup_line([run])}",
        classes=run.classes,
        verdict=verdict(run),
        highlights=highlights,
        caveats=wording.caveats(run),
        guarantees=list(filter(None, [guarantee(run)])),
        sections=[section(run) for section in (scored if run.arms else []) + always],
        facts=_facts(run),
        config=yaml.safe_dump(run.config, sort_keys=False, allow_unicode=True),
    )


def _facts(run: Run) -> dict[str, str]:
    hidden = ("caveats", "synthetic", "own_test_sets", "heard_test_speakers")
    stated = {name: value for name, value in run.protocol.items() if name not in hidden} | setup(run)
    stated["seeds"] = wording.setting(stated["seeds"]) if "seeds" in stated else None
    for title, key in (("seconds", "timings"), ("trainings", "trainings"), ("versions", "versions")):
        values = (run.summary.get(key) or {}).items()
        stated[title] = [
            f"{name} {wording.setting(round(value, 1) if isinstance(value, float) else value)}"
            for name, value in values
        ]
    return {
        name.replace("_", " ").capitalize(): ", ".join(map(str, value)) if isinstance(value, list) else str(value)
        for name, value in stated.items()
        if value not in (None, "", [])
    }
