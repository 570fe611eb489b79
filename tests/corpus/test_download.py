import hashlib
import shutil
import ssl
import subprocess
import zipfile

import pytest

from fl_aver.corpus.download import SOURCES, Source, download
from fl_aver.errors import UserError
from tests.local_server import serving


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    folder = tmp_path / "site"
    folder.mkdir()
    with zipfile.ZipFile(folder / "takes.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("Actor 1/é.wav", "sound")
    (folder / "labels.txt").write_text("anger")
    with serving(folder) as server:
        server.folder = folder
        yield server


def fetch(server, tmp_path, files):
    return download(
        "tiny", tmp_path / "data", {"tiny": Source("folder", "1 kB", "CC0", "Its makers", server.url, files)}
    )


def visible(tmp_path):
    return sorted(path.name for path in (tmp_path / "data").rglob("*") if path.is_file() and path.name[0] != ".")


def test_a_download_is_checked_unpacked_credited_and_not_repeated(site, tmp_path, capsys):
    checksum = hashlib.md5((site.folder / "takes.zip").read_bytes()).hexdigest()
    files = {"takes.zip": f"md5:{checksum}", "labels.txt": None}
    root = fetch(site, tmp_path, files)
    assert (root / "Actor 1/é.wav").read_text() == "sound"
    assert visible(tmp_path) == ["labels.txt", "é.wav"]
    assert site.user_agent.startswith("fl-aver/")
    said = capsys.readouterr().err
    assert all(words in said for words in ("CC0", "Its makers", "100%", f"dataset=folder dataset.root={root}"))

    fetch(site, tmp_path, files)
    assert site.requests == ["/takes.zip", "/labels.txt"]
    (root / "Actor 1/é.wav").unlink()
    fetch(site, tmp_path, files)
    assert visible(tmp_path) == ["labels.txt", "é.wav"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"takes.zip": "md5:" + "0" * 32}, "does not match its checksum"),
        ({"absent.zip": None}, "HTTP 404"),
        ({"page.zip": None}, "not an intact zip"),
    ],
)
def test_a_failed_download_leaves_nothing(site, tmp_path, files, message):
    (site.folder / "page.zip").write_text("<html>Sign in</html>")
    with pytest.raises(UserError, match=message):
        fetch(site, tmp_path, files)
    assert visible(tmp_path) == []


@pytest.mark.parametrize("member", ["../../escaped", "{tmp_path}/escaped"])
def test_an_archive_cannot_write_outside_its_folder(site, tmp_path, member):
    with zipfile.ZipFile(site.folder / "takes.zip", "a") as archive:
        archive.writestr(member.format(tmp_path=tmp_path), "x")
    with pytest.raises(UserError, match="leads out of its folder"):
        fetch(site, tmp_path, {"takes.zip": None})
    assert not (tmp_path / "escaped").exists()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_an_unverified_site_is_refused_and_a_browsers_copy_is_taken(site, tmp_path):
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    with serving(site.folder, tls) as server:
        with pytest.raises(UserError, match=r"cannot be verified.*browser"):
            fetch(server, tmp_path, {"takes.zip": None})
        shutil.copy(site.folder / "takes.zip", tmp_path / "data/tiny")
        fetch(server, tmp_path, {"takes.zip": None})
    assert server.requests == []
    assert visible(tmp_path) == ["é.wav"]


def test_a_folder_that_cannot_be_written_is_explained(site, tmp_path):
    (tmp_path / "data").touch()
    with pytest.raises(UserError, match="Cannot write to"):
        fetch(site, tmp_path, {"takes.zip": None})


@pytest.mark.parametrize(("name", "message"), [("ravdes", "Did you mean 'ravdess'"), ("cremad", "Git LFS")])
def test_other_names_get_advice(tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        download(name, tmp_path)


def test_every_source_uses_tls():
    assert all(source.base_url.startswith("https://") for source in SOURCES.values())
