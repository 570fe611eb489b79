"""The one file that lets a site into a federation."""

import json
import re
from dataclasses import field
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field

from fl_aver.errors import UserError
from fl_aver.federation.deployment.credentials import fingerprint, load_key, write_private
from fl_aver.settings import plain, settings

DEFAULT_PORT = 9443
# A site's name becomes part of file names on both sides.
SITE_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"


def split_address(address: str, default_port: int = DEFAULT_PORT) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        host = (parts.hostname or "").encode("idna").decode()
        if re.fullmatch(r"[\w.:-]+", host) and parts.netloc == address and "@" not in address and parts.port != 0:
            return host, parts.port or default_port
    except ValueError:
        pass
    raise UserError(f"'{address}' is not an address. Write HOST or HOST:PORT, as in fl.example.org:{DEFAULT_PORT}.")


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@settings
class Invitation:
    format: Literal[1] = 1
    site: Annotated[str, Field(pattern=SITE_NAME)]
    address: str
    certificate: str
    key: str = field(repr=False)

    def __post_init__(self) -> None:
        split_address(self.address)
        fingerprint(self.certificate)
        load_key(self.key)

    def write(self, path: Path) -> None:
        write_private(path, json.dumps(plain(self), indent=1) + "\n")

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls(**json.loads(path.read_bytes()))
        except OSError as error:
            raise UserError(f"Cannot read the invitation {path}: {error.strerror}.") from error
        except (ValueError, TypeError) as error:
            raise UserError(f"{path} is not an invitation, or it is damaged. Ask the coordinator for one.") from error
