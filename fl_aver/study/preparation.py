"""From a corpus to clients whose features are cached."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from fl_aver.corpus.composition import Fold
from fl_aver.corpus.holdings import REFIT, make_folds
from fl_aver.corpus.names import natural
from fl_aver.corpus.selection import place_of
from fl_aver.corpus.utterance import Holding, Listing, Skipped, Utterance
from fl_aver.errors import UserError
from fl_aver.features.cache import Extract, FeatureCache, extract_here
from fl_aver.features.twins import load_distinct
from fl_aver.progress import console
from fl_aver.study.config import Study
from fl_aver.study.transcripts import transcribed
from fl_aver.training.client import Client
from fl_aver.training.client_state import Workspace

POOLED = "all"


@dataclass(frozen=True)
class Population:
    listing: Listing
    classes: tuple[str, ...]
    folds: int
    clients: tuple[Client, ...]
    # The centralized arm's one client.
    pooled: Client
    # Whether each client has its own people and labels. If not, they are slices of one corpus.
    sites: bool = False

    @property
    def scored_clients(self) -> int:
        """Under `partition=per_speaker`, a test speaker is a client in the refit alone."""
        return sum(any(fold != REFIT for _, fold in client.holdings) for client in self.clients)


def prepare_corpus(
    study: Study, workspace: Workspace, check_split: bool = False, extract: Extract = extract_here
) -> Listing:
    """Caches every branch's features, and sets aside the utterances that are broken or that no branch can read."""
    listing = load_distinct(study.dataset, workspace.cache_dir)
    for note in listing.notes:
        console.print(note)
    if check_split:
        # A split or partition that cannot work is refused before the long part.
        populate(replace(study, seeds=study.seeds[:1]), listing, workspace)
    listing = transcribed(listing, study, extract)
    caches = [workspace.features(branch) for branch in study.branches.values()]
    return with_features(listing, caches, extract)


def with_features(listing: Listing, caches: Sequence[FeatureCache], extract: Extract = extract_here) -> Listing:
    """Fills the caches. The listing loses the utterances that are broken, or that have no signal for any of them."""
    reads_text = any(cache.front_end.modality == "text" for cache in caches)
    usable, skipped = list(listing.utterances), list(listing.skipped)
    for cache in caches:
        broken = cache.fill(usable, extract)
        skipped += [Skipped(place_of(u, cache.front_end.modality), broken[u.id]) for u in usable if u.id in broken]
        # A line whose clip is broken keeps its text, so that an official test set stays whole.
        spared = reads_text and cache.front_end.modality != "text"
        usable = [_text_alone(u) if u.id in broken else u for u in usable if u.id not in broken or (spared and u.text)]
    silent = {u.id: u for u in usable if not any(len(cache.windows(u)) for cache in caches)}
    skipped += [Skipped(place_of(u), "; ".join(cache.why_absent(u) for cache in caches)) for u in silent.values()]
    usable = [u for u in usable if u.id not in silent]
    if not usable:
        raise UserError(
            f"None of the {len(listing.utterances)} utterances can be used. The last is {skipped[-1].path}: "
            f"{skipped[-1].reason}. `fl-aver inspect` lists them all."
        )
    if skipped:
        console.print(f"Set aside {len(skipped)} file(s), such as {skipped[-1].path}: {skipped[-1].reason}")
    lost = sorted({u.client for u in listing.utterances if u.client} - {u.client for u in usable}, key=natural)
    notes = (f"{site} takes no part: none of its recordings can be read by these branches." for site in lost)
    return replace(listing, utterances=tuple(usable), skipped=tuple(skipped), notes=(*listing.notes, *notes))


def _text_alone(utterance: Utterance) -> Utterance:
    return replace(utterance, audio=None, video=(), span=None, content={"text": utterance.content["text"]})


def readable_branches(study: Study, listing: Listing, workspace: Workspace) -> Study:
    """The study without the branches whose modality the corpus lacks altogether, as a sound-only corpus lacks video."""
    for modality, branch in study.branches.items():
        cache = workspace.features(branch)
        if not any(len(cache.windows(utterance)) for utterance in listing.utterances):
            console.print(f"This corpus has no usable {modality}, so the study goes on without that branch.")
            study = replace(study, **{modality: None})  # type: ignore[arg-type]
    return study


def populate(study: Study, listing: Listing, workspace: Workspace) -> Population:
    classes = tuple(sorted({utterance.emotion for utterance in listing.utterances}))
    if len(classes) < 2:
        raise UserError(f"Every usable utterance is labelled '{classes[0]}'. A study needs two emotions or more.")
    deal = partial(make_folds, study.dataset, listing.utterances, partition=study.partition)
    clients = study.federation.clients
    folds = {
        (seed, fold): holdings
        for seed in study.seeds
        for fold, holdings in enumerate(deal(study.split, clients=clients, seed=seed))
    }
    if study.stopping.needs_validation and not all(any(h.validation for h in f.values()) for f in folds.values()):
        raise UserError("The stopping settings need validation data, and there is none. Raise split.validation.")
    count = len(folds) // len(study.seeds)
    names = sorted({name for holdings in folds.values() for name in holdings}, key=natural)
    if study.refit:
        (folds[study.seeds[0], REFIT],) = deal(study.refit_split, clients=clients, seed=study.seeds[0], refit=True)
    members = tuple(_clients(study, folds, names, classes, workspace))
    pooled = {place: _pool([c.holdings[place] for c in members if place in c.holdings]) for place in folds}
    sites = study.partition.suited_to(listing.utterances).sites
    return Population(listing, classes, count, members, Client(POOLED, pooled, workspace), sites)


def _clients(
    study: Study,
    folds: Mapping[tuple[int, int], Fold],
    scored: Sequence[str],
    classes: Sequence[str],
    workspace: Workspace,
) -> Iterator[Client]:
    conditions, positions = study.conditions, {name: position for position, name in enumerate(scored)}
    for name in sorted({name for holdings in folds.values() for name in holdings}, key=natural):
        held = {place: holdings[name] for place, holdings in folds.items() if name in holdings}
        if (position := positions.get(name)) is None:
            yield Client(name, held, workspace)
            continue
        held = {place: conditions.applied(h, position, len(scored), classes, place[0]) for place, h in held.items()}
        yield Client(
            name, held, workspace, conditions.update_scale if conditions.is_faulty(position, len(scored)) else 1.0
        )


def _pool(holdings: Sequence[Holding]) -> Holding:
    def joined(utterances: Iterable[Utterance]) -> tuple[Utterance, ...]:
        return tuple(sorted(utterances, key=lambda utterance: utterance.id))

    # The pooled model is tested at the clients, so it holds no test data itself.
    return Holding(joined(u for h in holdings for u in h.train), joined(u for h in holdings for u in h.validation), ())
