"""Who is calling. TLS has shown that our CA signed the certificate; its name gives the role."""

import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Literal, NamedTuple

import grpc
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from sensegate_models.errors import UserError

Role = Literal["operator", "node", "renewal", "token"]
Context = grpc.aio.ServicerContext[Any, Any]


class Caller(NamedTuple):
    role: str
    name: str
    fingerprint: str  # of its key, which stays the same when a certificate is renewed
    expires: float


def common_name(role: Role, name: str) -> str:
    return f"{role}:{name}"


def fingerprint_of(key: CertificatePublicKeyTypes) -> str:
    encoded = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(encoded).hexdigest()


def certificate_of(context: Context) -> x509.Certificate:
    return x509.load_pem_x509_certificate(next(iter(context.auth_context()["x509_pem_cert"])))


def caller_of(context: Context) -> Caller:
    certificate = certificate_of(context)
    role, _, name = str(next(iter(certificate.subject)).value).partition(":")
    expires = certificate.not_valid_after_utc.timestamp()
    return Caller(role, name, fingerprint_of(certificate.public_key()), expires)


async def require_operator(context: Context) -> Caller:
    """The calling operator. `Guard` has checked its standing and its role already."""
    caller = caller_of(context)
    if caller.role != "operator":
        await context.abort(grpc.StatusCode.PERMISSION_DENIED, "This call is for operators.")
    return caller


@asynccontextmanager
async def refusing(context: Context) -> AsyncIterator[None]:
    """Ends the call with the text of a UserError, which the caller's command prints."""
    try:
        yield
    except UserError as error:
        await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
