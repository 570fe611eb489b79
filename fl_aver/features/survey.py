"""Decodes a whole corpus, to show what is in it and what is broken before any training."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from statistics import median
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from fl_aver.corpus.names import escaped
from fl_aver.corpus.selection import place_of
from fl_aver.corpus.utterance import MODALITIES, Listing, Modality, Skipped, Utterance, grouped
from fl_aver.corpus.votes import agreement
from fl_aver.features.front_end import SECONDS_PER_FRAME, BrokenMedia, NoSignal, Recording
from fl_aver.features.media import duration, recordings_of
from fl_aver.features.parallel import for_each
from fl_aver.progress import track

RATE = 16_000
MAX_ROWS = 40
SITES_ACROSS = 6


@dataclass(frozen=True)
class Checked:
    utterance: Utterance
    # Those that hold a signal, whatever the listing promised.
    modalities: tuple[Modality, ...]
    # None for text and for still pictures.
    seconds: float | None


@dataclass(frozen=True)
class Survey:
    checked: tuple[Checked, ...]
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...] = ()
    agreement: dict[str, Any] | None = None

    def as_json(self) -> dict[str, Any]:
        speakers = grouped((each.utterance for each in self.checked), lambda utterance: utterance.speaker)
        sites = grouped((each for each in self.checked if each.utterance.client), lambda each: each.utterance.client)
        seconds = [each.seconds for each in self.checked if each.seconds]
        summaries: dict[str, Callable[[list[float]], float]] = {"total": sum, "min": min, "median": median, "max": max}
        extras = {
            "sites": {name: _totals(held) for name, held in sites.items()},
            "notes": list(self.notes),
            "agreement": self.agreement,
        }
        return {
            **_totals(self.checked),
            "durations": {name: round(of(seconds), 3) for name, of in summaries.items()} if seconds else None,
            "per_speaker": {name: _counts(u.emotion for u in speakers[name]) for name in sorted(speakers)},
            "skipped": [asdict(skipped) for skipped in self.skipped],
            **{key: value for key, value in extras.items() if value},
        }

    def show(self, title: str) -> None:
        facts = self.as_json()
        console = Console(markup=False, highlight=False, emoji=False)
        console.print(escaped(title), style="bold")
        console.print(f"Utterances: {facts['utterances']:,}. Speakers: {facts['speakers']:,}.", end=" ")
        console.print(f"Skipped: {len(self.skipped):,}.")
        console.print(" ".join(f"With {name}: {count:,}." for name, count in facts["modalities"].items()))
        if facts["durations"]:
            console.print(
                "Seconds: {min:.1f} to {max:.1f}, median {median:.1f}, {total:,.0f} in all.".format_map(
                    facts["durations"]
                )
            )
        for note in self.notes:
            console.print(escaped(note))

        _print_sites(console, facts)
        held = facts["per_speaker"]
        emotions = [(name, n, sum(name in own for own in held.values())) for name, n in facts["emotions"].items()]
        _print_table(console, ("Emotion", "Utterances", "Speakers"), emotions)
        speakers = [
            (name, sum(own.values()), ", ".join(emotion for emotion in facts["emotions"] if emotion not in own))
            for name, own in held.items()
        ]
        _print_table(console, ("Speaker", "Utterances", "Lacks"), speakers)
        _print_table(console, ("Skipped", "Reason"), [(skipped.path, skipped.reason) for skipped in self.skipped])


def survey(listing: Listing) -> Survey:
    results = for_each(_check, recordings_of(listing.utterances))
    outcomes = [outcome for _, outcome in track(results, "Decoding", len(listing.utterances))]
    return Survey(
        tuple(checked for checked, _ in outcomes if checked),
        (*listing.skipped, *(skipped for _, skipped in outcomes if skipped)),
        listing.notes,
        agreement(listing.votes.values()),
    )


def _check(utterance: Utterance, recording: Recording) -> tuple[Checked | None, Skipped | None]:
    found: dict[Modality, float] = {}
    absent, damage = [], None
    for modality in ("audio", "video"):
        try:
            if getattr(utterance, modality):
                found[modality] = _decoded_seconds(modality, utterance, recording)
        except NoSignal as reason:
            absent.append(str(reason))
        except BrokenMedia as reason:
            found, damage = {}, Skipped(place_of(utterance, modality), str(reason))
            break
    if (utterance.text or "").strip():
        found["text"] = 0
    if not found:
        return None, damage or Skipped(place_of(utterance), f"it holds {' and '.join(absent) or 'nothing'}")
    return Checked(utterance, tuple(found), found.get("audio") or found.get("video") or None), damage


def _decoded_seconds(modality: Modality, utterance: Utterance, recording: Recording) -> float:
    if modality == "audio":
        return len(recording.sound(RATE)) / RATE
    for _ in recording.frames(SECONDS_PER_FRAME, (16, 16)):
        pass
    return utterance.span.end - utterance.span.start if utterance.span else duration(utterance.video[0])


def _totals(checked: Sequence[Checked]) -> dict[str, Any]:
    return {
        "utterances": len(checked),
        "speakers": len({each.utterance.speaker for each in checked}),
        "emotions": _counts(each.utterance.emotion for each in checked),
        "modalities": {name: sum(name in each.modalities for each in checked) for name in MODALITIES},
    }


def _print_sites(console: Console, facts: dict[str, Any]) -> None:
    names = list(facts.get("sites", ()))
    for first in range(0, len(names), SITES_ACROSS):
        sites = {name: facts["sites"][name] for name in names[first : first + SITES_ACROSS]}
        rows = [(key.capitalize(), *(site[key] for site in sites.values())) for key in ("utterances", "speakers")]
        for kind, label in (("modalities", "With {}"), ("emotions", "{}")):
            rows += [
                (label.format(key), *(site[kind].get(key) or "-" for site in sites.values())) for key in facts[kind]
            ]
        _print_table(console, ("Site", *sites), rows)


def _counts(names: Iterable[str]) -> dict[str, int]:
    return dict(sorted(Counter(names).items()))


def _print_table(console: Console, headings: tuple[str, ...], rows: list[Any]) -> None:
    if not rows:
        return
    table = Table(box=box.SIMPLE_HEAD)
    for heading, cell in zip(headings, rows[0], strict=True):
        table.add_column(escaped(heading), justify="right" if isinstance(cell, int) else "left", overflow="fold")
    for row in rows[:MAX_ROWS]:
        table.add_row(*(escaped(str(cell)) for cell in row))
    console.print(table)
    if len(rows) > MAX_ROWS:
        console.print(f"And {len(rows) - MAX_ROWS:,} more. --json lists them all.")
