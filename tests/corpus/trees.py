"""Listing decodes nothing, so a file here holds only enough to be told from the others."""

from fl_aver.corpus.load import load_corpus


def put(root, *names):
    """Files of one name hold the same bytes under every root."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(name.encode(errors="surrogateescape"))
    return root


def load(corpus, tmp_path):
    return load_corpus(corpus, tmp_path / "cache")


def labels(listing):
    return [(u.id, u.speaker, u.emotion) for u in listing.utterances]


def reasons(listing):
    return {entry.path.rsplit("/", 1)[-1]: entry.reason for entry in listing.skipped}


LFS_STUB = "version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 70000\n"
