"""What was run, in words: the model, the strategy, the conditions and the privacy."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from fl_aver.results.run import Run
from fl_aver.results.wording import counted, setting
from fl_aver.shipped import CONFIG_FOLDER

_MODALITIES = ("audio", "video", "text")
_MOST_ALTERNATIVES = 8
_UNSTATED, _ON_THE_CARD = "not stated", "on the model's card"
_GUARANTEE = {
    "trust": "What must be trusted: {}.",
    "covers": "It covers {}.",
    "epsilon_of_all_seeds_and_folds": "For someone who sees the models of all seeds and folds, epsilon is {}.",
    "not_covered": "It does not cover {}.",
}


@cache
def option(group: str, target: str) -> str:
    """The word that users type for a class, such as `fedavg`, or else the class's name."""
    shipped = (path for path in CONFIG_FOLDER.glob("*/*.yaml") if path.parent.name == group)
    names = [path.name for path in shipped if target in path.read_text(encoding="utf-8").split()]
    return names[0].removesuffix(".yaml") if len(names) == 1 else target.rpartition(".")[2]


def setup(run: Run) -> dict[str, str]:
    if run.arms == ["model"]:
        whose = f", the head of {client}" if (client := run.config.get("client")) else ""
        saved = f"the one saved in {Path(*Path(run.config.get('model', '')).parts[-2:]).as_posix()}{whose}"
        return {"Model": saved, "Strategy": _ON_THE_CARD, "Conditions": "clean", "Privacy": _ON_THE_CARD}
    return {
        "Model": _model(run),
        "Strategy": ", ".join(_strategy(run)),
        "Conditions": ", ".join(conditions(run)) or "clean",
        "Privacy": _privacy(run),
    }


def setup_line(runs: Sequence[Run]) -> str:
    setups = list(map(setup, runs))
    parts = []
    for name in setups[0]:
        values = list(dict.fromkeys(one[name] for one in setups))
        shown = "; ".join(values[:_MOST_ALTERNATIVES]) + "; and others" * (len(values) > _MOST_ALTERNATIVES)
        parts.append(f"{name}{', by run' * (len(values) > 1)}: {shown}.")
    return " ".join(parts)


def conditions(run: Run) -> list[str]:
    """The faults that a simulation put into the data and the clients."""
    given, found = _section(run, "conditions"), []
    if noise := given.get("label_noise"):
        found.append(f"{_share(noise)} of the training labels made wrong")
    if clients := given.get("lacking_clients"):
        found.append(f"{counted(clients, 'client')} without {given.get('lacking')}")
    if clips := given.get("lacking_clips"):
        found.append(f"{_share(clips)} of the clips without {given.get('lacking')}")
    if clients := given.get("faulty_clients"):
        scale = given.get("update_scale", 1)
        faults = ["flipped labels"] * bool(given.get("flip_labels")) + [f"updates times {scale:g}"] * (scale != 1)
        found.append(f"{counted(clients, 'faulty client')} ({' and '.join(faults) or 'with no fault set'})")
    if chance := _section(run, "federation").get("dropout"):
        found.append(f"clients miss {_share(chance)} of the rounds")
    if alpha := _section(run, "partition").get("alpha"):
        found.append(f"emotions dealt unevenly (Dirichlet alpha {alpha:g})")
    return found


def guarantee(run: Run) -> str | None:
    stated = {name: value for name, value in (run.summary.get("privacy") or {}).items() if value is not None}
    if not stated:
        return None
    mechanism, epsilon = stated.pop("mechanism", "differential privacy"), stated.pop("epsilon", None)
    if epsilon:
        # Rounded up, as a smaller bound would not hold.
        factor = f"{math.ceil(100 * math.exp(epsilon)) / 100:,.2f}" if epsilon < 10 else f"e^{epsilon:g}"
        opening = (
            f"Under differential privacy at epsilon {epsilon:g}, adding or removing one {stated.pop('unit', 'unit')}"
            f" makes no outcome more than {factor} times as likely,"
            f" but for a chance of {setting(stated.pop('delta', 0))} (delta)."
        )
    elif mechanism == "secure aggregation":
        opening = "Under secure aggregation the server sees sums over clients, and no single client's update."
    else:
        opening = f"The privacy mechanism is {mechanism}."
    rest = [
        _GUARANTEE.get(name, f"{name.replace('_', ' ').capitalize()}: {{}}.").format(setting(value))
        for name, value in stated.items()
    ]
    return " ".join([opening, *rest])


def _section(run: Run, key: str) -> dict[str, Any]:
    section = run.config.get(key)
    return section if isinstance(section, dict) else {}


def _chosen(run: Run, group: str) -> str:
    target = _section(run, group).get("_target_")
    return option(group, target) if target else ""


def _share(share: float) -> str:
    return f"{100 * share:g}%"


def _model(run: Run) -> str:
    # A corpus that lacks a modality runs without that branch.
    used = [name for name in _MODALITIES if _chosen(run, name) and (name in run.branches or not run.branches)]
    parts = []
    for name in used:
        branch = _section(run, name)
        variant = branch.get("weights") if _chosen(run, name) == "hub" else branch.get("size")
        kept = "(kept by each client)" if branch.get("mode") == "frozen" else None
        tuned = f"(tune={branch['tune']})" if branch.get("tune", "none") != "none" else None
        parts.append(" ".join(map(str, filter(None, [f"{name}={_chosen(run, name)}", variant, tuned, kept]))))
    if len(used) > 1:
        fusion = _chosen(run, "fusion")
        parts.append(
            f"late fusion by {_section(run, 'fusion').get('rule')}" if fusion == "late" else f"{fusion} fusion"
        )
    if run.config.get("init") or run.config.get("init_digest"):
        parts.append("started from a saved model")
    return ", ".join(parts) or _UNSTATED


def _strategy(run: Run) -> Iterator[str]:
    rounds = run.rounds.loc[run.rounds["arm"].isin(["federated", "others"]), "round"]
    if run.arms and not {"federated", "others"} & set(run.arms):
        yield "none, as no arm is federated"
    elif rounds.max() == 0:
        yield "summed statistics, solved in closed form"
    else:
        own = [f"{key} {setting(value)}" for key, value in _section(run, "strategy").items() if value and key[0] != "_"]
        yield (_chosen(run, "strategy") or _UNSTATED) + (f" ({', '.join(own)})" if own else "")
        if len(rounds):
            yield counted(int(rounds.max()), "round")
    federation, personal = _section(run, "federation"), _section(run, "personalisation")
    if (fraction := federation.get("fraction", 1)) < 1:
        yield f"{_share(fraction)} of the clients a round"
    if (upload := federation.get("upload", "float32")) != "float32":
        yield f"{upload} uploads"
    if private := personal.get("private"):
        yield f"private {' and '.join(private)}"
    if epochs := personal.get("finetune_epochs"):
        yield f"{counted(epochs, 'epoch')} of fine-tuning"


def _privacy(run: Run) -> str:
    stated = run.summary.get("privacy") or {}
    if run.epsilon:
        return f"epsilon {run.epsilon:g} and delta {setting(stated.get('delta'))} per {stated.get('unit')}"
    return str(stated.get("mechanism", "none")).partition(":")[0]
