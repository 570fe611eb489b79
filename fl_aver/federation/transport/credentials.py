"""Keys, signatures, the coordinator's certificate, and the invitation that gives a site what it needs of them."""

import datetime
import ipaddress
import json
import re
from dataclasses import field
from pathlib import Path
from typing import Annotated, Literal, Self, cast
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import Field

from fl_aver.errors import UserError
from fl_aver.files import replacing
from fl_aver.settings import plain, settings

DEFAULT_PORT = 9443
# A site's name becomes part of file names on both sides.
SITE_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"
VALID_FOR = datetime.timedelta(days=3650)


def write_private(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.touch(mode=0o600, exist_ok=False)
        scratch.write_text(text, encoding="utf-8")


def new_key() -> str:
    key = ec.generate_private_key(ec.SECP384R1())
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return pem.decode()


def load_key(pem: str) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(pem.encode(), password=None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError("not an elliptic-curve key")
    return key


def public_half(pem: str) -> str:
    key = load_key(pem).public_key()
    return key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()


def signature(text: str, key: ec.EllipticCurvePrivateKey) -> str:
    return key.sign(text.encode(), ec.ECDSA(hashes.SHA384())).hex()


def is_signed(text: str, claimed: str, public_pem: bytes) -> bool:
    try:
        key = cast(ec.EllipticCurvePublicKey, serialization.load_pem_public_key(public_pem))
        key.verify(bytes.fromhex(claimed), text.encode(), ec.ECDSA(hashes.SHA384()))
    except InvalidSignature, ValueError:
        return False
    return True


def new_certificate(host: str, key_pem: str) -> str:
    """Self-signed: invitations pin it, so a site trusts this one certificate and no authority."""
    key = load_key(key_pem)
    address: x509.GeneralName
    try:
        address = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        address = x509.DNSName(host)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "fl-aver coordinator")])
    now = datetime.datetime.now(datetime.UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + VALID_FOR)
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA384())
    )
    return certificate.public_bytes(serialization.Encoding.PEM).decode()


def fingerprint(certificate_pem: str) -> str:
    """Short enough to read out over the telephone."""
    certificate = x509.load_pem_x509_certificate(certificate_pem.encode())
    return certificate.fingerprint(hashes.SHA256())[:16].hex(" ", 2)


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
