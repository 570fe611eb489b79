import stat

import pytest

from fl_aver.errors import UserError
from fl_aver.federation.transport.credentials import Invitation
from fl_aver.federation.transport.registry import Registry


@pytest.fixture
def federation(tmp_path):
    return Registry.create(tmp_path / "federation", "fl.example.org")


def test_only_the_owner_can_read_keys_and_the_coordinator_keeps_no_sites_secret(federation, tmp_path):
    invitation = federation.invite("lab-a", tmp_path / "a.json")
    assert Invitation.read(tmp_path / "a.json") == invitation
    for path in [tmp_path / "a.json", federation.folder, *federation.folder.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)
    secret = invitation.key.splitlines()[1]
    assert not any(secret in path.read_text() for path in federation.folder.rglob("*.*"))
    assert secret not in repr(invitation)


@pytest.mark.parametrize(
    ("given", "kept"), [("Host.org", "host.org:9443"), ("10.0.0.1:80", "10.0.0.1:80"), ("[::1]:80", "[::1]:80")]
)
def test_addresses(tmp_path, given, kept):
    assert Registry.create(tmp_path, given).address == kept


@pytest.mark.parametrize(
    "address", ["", "https://a.org", "a.org:x", "a:99999", "a:0", "a/b", "u@a", "0.0.0.0", "a..b", "a b"]
)
def test_a_bad_address_leaves_nothing_behind(tmp_path, address):
    with pytest.raises(UserError):
        Registry.create(tmp_path / "federation", address)
    assert not (tmp_path / "federation").exists()


@pytest.mark.parametrize("name", ["", "../a", "a b", "=a", "a\n", "x" * 65, "LAB"])
def test_bad_and_taken_names_are_refused(federation, name):
    federation.invite("lab")
    with pytest.raises(UserError):
        federation.invite(name)
    assert federation.sites() == ["lab"]


def test_nothing_is_overwritten(federation, tmp_path):
    with pytest.raises(UserError, match="in use"):
        Registry.create(federation.folder, "other.org")
    (tmp_path / "a.json").write_text("mine")
    with pytest.raises(UserError, match="exists already"):
        federation.invite("a", tmp_path / "a.json")
    assert federation.sites() == []


def test_revoking_suggests_the_nearest_name(federation):
    federation.invite("lab-a")
    with pytest.raises(UserError, match=r"'lab-b'.*lab-a"):
        federation.revoke("lab-b")


def test_an_invitation_survives_a_mail_client_and_damage_is_named(federation, tmp_path):
    path = tmp_path / "a.json"
    invitation = federation.invite("a", path)
    text = path.read_text()
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert Invitation.read(path) == invitation
    for damaged in [text[:-40], "[]", text.replace("BEGIN PRIVATE", "BEGIN"), text.replace('"a"', '"../a"')]:
        path.write_text(damaged)
        with pytest.raises(UserError, match="damaged"):
            Invitation.read(path)
