"""The coordinator's folder: its address and certificate, and who belongs to the federation."""

import json
import ntpath
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fl_aver.corpus.names import natural
from fl_aver.errors import UserError, suggestion
from fl_aver.federation.transport.credentials import (
    SITE_NAME,
    Invitation,
    join_address,
    new_certificate,
    new_key,
    public_half,
    split_address,
    write_private,
)


@dataclass(frozen=True)
class Registry:
    folder: Path

    def __post_init__(self) -> None:
        if not (self.folder / "federation.json").is_file():
            raise UserError(f"No federation in {self.folder}. Create one with: fl-aver server init HOST:PORT")

    @classmethod
    def create(cls, folder: Path, address: str) -> Self:
        host, port = split_address(address)
        if host in ("0.0.0.0", "::"):
            raise UserError(f"Sites cannot connect to {host}. Give the name or address by which they reach you.")
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise UserError(f"{folder} is in use. Choose a new or empty folder with --folder.")
        key = new_key()
        certificate = new_certificate(host, key)
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
        (folder / "sites").mkdir(mode=0o700)
        write_private(folder / "key.pem", key)
        write_private(folder / "certificate.pem", certificate)
        write_private(folder / "federation.json", json.dumps({"format": 1, "address": join_address(host, port)}))
        return cls(folder)

    @property
    def address(self) -> str:
        return json.loads((self.folder / "federation.json").read_bytes())["address"]

    @property
    def certificate_file(self) -> Path:
        return self.folder / "certificate.pem"

    @property
    def key_file(self) -> Path:
        return self.folder / "key.pem"

    def sites(self) -> list[str]:
        return sorted(path.stem for path in (self.folder / "sites").glob("*.pem"))

    def key_of(self, site: str) -> bytes | None:
        """A member's public key. It is read afresh, so a revocation holds for a study that is running."""
        try:
            return self._key_file(site).read_bytes() if _can_name_site(site) else None
        except FileNotFoundError:
            return None

    def chosen(self, wanted: Sequence[str]) -> list[str]:
        """The `wanted` sites in order, or else all."""
        if not (members := self.sites()):
            raise UserError("The federation has no sites. Invite one with: fl-aver server invite NAME")
        for site in wanted:
            if site not in members:
                raise UserError(f"No site is called '{site}'. {suggestion(site, members)}")
        return sorted(set(wanted or members), key=natural)

    def invite(self, site: str, to: Path | None = None) -> Invitation:
        """The site's private key is in the invitation alone."""
        if not _can_name_site(site):
            raise UserError(
                f"'{site}' cannot name a site. Use up to 64 letters, digits, dots, hyphens or underscores, and on "
                "Windows no device's name, such as CON."
            )
        if site.casefold() in map(str.casefold, self.sites()):
            raise UserError(f"'{site}' is a member already. For a new invitation, first: fl-aver server revoke {site}")
        certificate = self.certificate_file.read_text(encoding="utf-8")
        invitation = Invitation(site=site, address=self.address, certificate=certificate, key=new_key())
        if to is not None:
            if to.exists():
                raise UserError(f"{to} exists already. Remove it, or choose another file with --out.")
            invitation.write(to)
        write_private(self._key_file(site), public_half(invitation.key))
        return invitation

    def revoke(self, site: str) -> None:
        self.chosen([site])
        self._key_file(site).unlink()

    def _key_file(self, site: str) -> Path:
        return self.folder / "sites" / f"{site}.pem"


def _can_name_site(name: str) -> bool:
    return bool(re.fullmatch(SITE_NAME, name)) and not (os.name == "nt" and ntpath.isreserved(f"{name}.pem"))
