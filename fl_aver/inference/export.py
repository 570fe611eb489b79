"""Writes a run's model as two folders of ONNX graphs, float/ and int8/, each of which stands on its own."""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from fl_aver.branches.joined import Joined
from fl_aver.errors import UserError
from fl_aver.features.front_end import FrontEnd, NoSignal
from fl_aver.files import write_json, write_text
from fl_aver.inference.bundle import MANIFEST, Bundle, SavedBranch, checksum, model_folder, read_bundle
from fl_aver.inference.card import CARD, model_card
from fl_aver.inference.graphs import traced
from fl_aver.inference.int8 import quantised
from fl_aver.inference.probes import probes
from fl_aver.inference.torch_engine import TorchEngine, module_runner
from fl_aver.settings import plain

PRECISIONS: dict[str, Callable[[bytes], bytes]] = {"int8": quantised, "float": bytes}


def export_model(model: Path | str, out: Path | str, client: str | None = None) -> dict[str, int]:
    """Exports every client's model, or only that of `client`. Returns the bytes in each precision's folder."""
    folder, out = model_folder(Path(model).expanduser()), Path(out).expanduser()
    bundle = read_bundle(folder)
    if bundle.engine != "torch":
        raise UserError(f"'{model}' is an export already. Give the run folder that it came from.")
    if client is not None:
        bundle = bundle.only(client)
    _check_free(out)
    engine = TorchEngine(folder, bundle)
    files: dict[str, bytes] = {}
    branches = {name: _export_branch(name, saved, engine, files) for name, saved in bundle.branches.items()}
    return _write(out, replace(bundle, engine="onnx", branches=branches), files)


def _check_free(out: Path) -> None:
    """An earlier export is replaced. Nothing else ever is."""
    taken = [name for name in (*PRECISIONS, CARD, MANIFEST, "model") if (out / name).exists()]
    folders = [out / name for name in PRECISIONS if name in taken]
    earlier = set(taken) <= {*PRECISIONS, CARD} and any(folders) and all(map(_is_exported, folders))
    if out.is_file() or (taken and not earlier):
        raise UserError(f"'{out}' already holds something that is not an export. Give a new folder.")
    if len({card.read_bytes() for folder in (out, *folders) if (card := folder / CARD).exists()}) > 1:
        raise UserError(f"A {CARD} in '{out}' has been edited, and exporting would overwrite it. Give a new folder.")


def _is_exported(folder: Path) -> bool:
    if not (folder / MANIFEST).is_file():
        return False
    bundle = read_bundle(folder)
    # Other hidden files, such as .git, are the user's.
    own = {MANIFEST, CARD, *bundle.checksums, ".DS_Store", "Thumbs.db", "desktop.ini"}
    return bundle.engine == "onnx" and all(path.name.removeprefix("._") in own for path in folder.iterdir())


def _export_branch(name: str, saved: SavedBranch, engine: TorchEngine, files: dict[str, bytes]) -> SavedBranch:
    """Adds the branch's graphs and assets to `files`. Clients that have the same weights share one graph."""
    if not saved.weights:
        return replace(saved, encoder=None, assets={})
    if isinstance(saved.branch, Joined):
        encoder_file, windows = None, _joined_probes(saved.branch)
    else:
        encoder_file, windows = _export_front_end(name, saved, engine, files)
    graphs: dict[tuple[str, ...], str] = {}
    for client, sources in saved.weights.items():
        if sources not in graphs:
            graphs[sources] = f"{name}-{len(graphs)}.onnx"
            examples = [windows[:2], windows[-1:], windows[-3:]]
            files[graphs[sources]] = traced(engine.network_module(saved, client), examples, f"The {name} network")
    weights: dict[str, tuple[str, ...]] = {client: (graphs[sources],) for client, sources in saved.weights.items()}
    means = {client: engine.typical(saved, client) for client in saved.weights}
    typical = {client: tuple(scores.tolist()) for client, scores in means.items() if scores is not None}
    return replace(saved, encoder=encoder_file, weights=weights, typical=typical, features=None)


def _export_front_end(
    name: str, saved: SavedBranch, engine: TorchEngine, files: dict[str, bytes]
) -> tuple[str | None, np.ndarray]:
    """The name of the encoder's graph, and some windows."""
    front_end, encoder = engine.bundle.front_end(saved, engine.folder), engine.encoder_module(saved)
    files |= {asset: (engine.folder / asset).read_bytes() for asset in saved.assets.values()}
    batches = _cut_probes(name, front_end)
    windows = front_end.windows(batches, None if encoder is None else module_runner(encoder))
    assert windows is not None
    if encoder is None:
        return None, windows
    files[encoder_file := f"{name}-encoder.onnx"] = traced(encoder, batches, f"The {name} encoder")
    return encoder_file, windows


def _joined_probes(branch: Joined) -> np.ndarray:
    windows = np.random.default_rng(0).random((3, len(branch.modalities), branch.width), np.float32)
    windows[-1, 0] = np.nan
    return windows


def _cut_probes(name: str, front_end: FrontEnd) -> list[np.ndarray]:
    """One batch of each shape."""
    batches: dict[tuple[int, ...], np.ndarray] = {}
    reason = "no windows"
    for probe in probes():
        try:
            batches |= {batch.shape: batch for batch in front_end.cut(probe)}
        except NoSignal as absence:
            reason = str(absence)
    if not batches:
        raise UserError(f"The {name} branch cannot be exported: its front end refuses made-up recordings ({reason}).")
    return list(batches.values())


def _write(out: Path, bundle: Bundle, files: dict[str, bytes]) -> dict[str, int]:
    """Everything is written aside first, so that a failure leaves an earlier export as it was."""
    out.mkdir(parents=True, exist_ok=True)
    card, sizes = model_card(bundle), {}
    with tempfile.TemporaryDirectory(dir=out, prefix=".partial-") as scratch:
        for precision, convert in PRECISIONS.items():
            folder, checksums = Path(scratch, precision), {}
            write_text(folder / CARD, card)
            for name, content in files.items():
                (folder / name).write_bytes(converted := convert(content) if name.endswith(".onnx") else content)
                checksums[name] = checksum(converted)
            write_json(folder / MANIFEST, plain(replace(bundle, checksums=checksums)))
            sizes[precision] = sum(path.stat().st_size for path in folder.iterdir())
        for precision in PRECISIONS:
            if (out / precision).exists():
                (out / precision).rename(Path(scratch, f"old-{precision}"))
            shutil.move(Path(scratch, precision), out / precision)
    write_text(out / CARD, card)
    return sizes
