"""Who is calling. TLS has shown that our CA signed the certificate; its name gives the role."""

import hashlib
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Literal, NamedTuple

import grpc

from sensegate_models.errors import UserError

Role = Literal["operator", "node", "token"]
Context = grpc.aio.ServicerContext[Any, Any]


class Caller(NamedTuple):
    name: str
    fingerprint: str


def common_name(role: Role, name: str) -> str:
    return f"{role}:{name}"


def fingerprint_of(certificate_pem: str) -> str:
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate_pem)).hexdigest()


async def require(role: Role, context: Context) -> Caller:
    """The caller, if it has this role. Otherwise the call ends here."""
    peer = {key: next(iter(values)) for key, values in context.auth_context().items()}
    held, _, name = peer["x509_common_name"].decode().partition(":")
    if held != role:
        await context.abort(
            grpc.StatusCode.PERMISSION_DENIED,
            f"This call needs {role} credentials, and was made with {held} credentials.",
        )
    return Caller(name, fingerprint_of(peer["x509_pem_cert"].decode()))


async def require_operator(context: Context) -> Caller:
    """The first line of every method that is meant for operators."""
    return await require("operator", context)


@asynccontextmanager
async def refusing(context: Context) -> AsyncIterator[None]:
    """Ends the call with the text of a UserError, which the caller's command prints."""
    try:
        yield
    except UserError as error:
        await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
