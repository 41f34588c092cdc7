"""The cloud's certificate authority, which signs the certificates of the cloud and its clients."""

import hmac
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from sqlalchemy import Connection

from sensegate_cloud.server.callers import Role, common_name, fingerprint_of
from sensegate_cloud.store import named_values
from sensegate_cloud.store.locks import advisory_lock
from sensegate_common.errors import UserError
from sensegate_common.files import write_private
from sensegate_proto.channels import CLOUD_NAME
from sensegate_proto.keys import certificate_pem, key_from_pem, key_pem, new_key

# A gateway with no real-time clock boots in 1970, and must still be able to verify the cloud.
_VALID_FROM = datetime(1970, 1, 1, tzinfo=UTC)
_LIFETIME = timedelta(days=30 * 365)
# Far longer than it is used, for the sake of a gateway whose clock runs ahead.
_CLOUD_LIFETIME = timedelta(days=400)
_NAME = "SenseGate CA"


@dataclass(frozen=True)
class Authority:
    """A P-256 key and its self-signed CA certificate."""

    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @classmethod
    def create(cls) -> Self:
        key = new_key()
        builder = _builder(_NAME, key.public_key(), datetime.now(UTC) + _LIFETIME)
        builder = builder.add_extension(
            x509.BasicConstraints(ca=True, path_length=0), critical=True
        )
        return cls(key, builder.sign(key, hashes.SHA256()))

    @classmethod
    def open(cls, path: Path) -> Self:
        """The authority in this file, which is made if there is none."""
        if not path.exists():
            made = cls.create()
            write_private(path, (key_pem(made.key) + certificate_pem(made.certificate)).encode())
        pem = path.read_bytes()
        try:
            return cls(key_from_pem(pem), x509.load_pem_x509_certificate(pem))
        except ValueError:
            raise UserError(
                f"{path} is damaged. Restore it from a backup, or delete it and enrol every "
                "gateway again."
            ) from None

    def secret(self, purpose: str) -> bytes:
        """Derive a 32-byte secret from the CA's key, which is the same on every replica."""
        return hmac.digest(key_pem(self.key).encode(), purpose.encode(), "sha256")

    def certify_cloud(self, key: ec.EllipticCurvePublicKey) -> x509.Certificate:
        builder = _builder(CLOUD_NAME, key, datetime.now(UTC) + _CLOUD_LIFETIME)
        names = x509.SubjectAlternativeName([x509.DNSName(CLOUD_NAME)])
        builder = builder.add_extension(names, critical=False)
        return self._sign(builder, ExtendedKeyUsageOID.SERVER_AUTH)

    def certify(
        self, role: Role, name: str, key: ec.EllipticCurvePublicKey, until: datetime | None = None
    ) -> x509.Certificate:
        """A client's certificate. It cannot be used to pose as the cloud."""
        builder = _builder(
            common_name(role, name), key, until or self.certificate.not_valid_after_utc
        )
        return self._sign(builder, ExtendedKeyUsageOID.CLIENT_AUTH)

    def _sign(
        self, builder: x509.CertificateBuilder, use: x509.ObjectIdentifier
    ) -> x509.Certificate:
        builder = builder.add_extension(x509.ExtendedKeyUsage([use]), critical=False)
        return builder.sign(self.key, hashes.SHA256())


def shared_authority(connection: Connection, path: Path) -> Authority:
    """The first replica's authority becomes the database's, and any other is refused."""
    advisory_lock(connection, named_values.AUTHORITY)
    known = named_values.get(connection, named_values.AUTHORITY)
    if known is None or path.exists():
        authority = Authority.open(path)
        mark = int(fingerprint_of(authority.key.public_key())[:15], 16)
        if known in (None, mark):
            named_values.put(connection, named_values.AUTHORITY, mark)
            return authority
    raise UserError(
        f"This database belongs to a cloud whose authority is not in {path}. Copy {path.name} "
        "there from another replica's state folder, or give an empty database."
    )


def _builder(name: str, key: ec.EllipticCurvePublicKey, until: datetime) -> x509.CertificateBuilder:
    return x509.CertificateBuilder(
        issuer_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, _NAME)]),
        subject_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]),
        public_key=key,
        serial_number=x509.random_serial_number(),
        not_valid_before=_VALID_FROM,
        not_valid_after=until,
    )
