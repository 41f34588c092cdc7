"""Trades a token for this gateway's own certificate."""

import ssl
import tempfile
from dataclasses import replace
from pathlib import Path

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding

from sensegate_edge.uplink.identity import identity_path
from sensegate_models.errors import UserError
from sensegate_proto.addresses import Address
from sensegate_proto.channels import Credentials
from sensegate_proto.keys import CURVE, key_pem, new_key
from sensegate_proto.tokens import token_from_text
from sensegate_proto.v1.gateway_pb2 import EnrolRequest
from sensegate_proto.v1.gateway_pb2_grpc import GatewayStub

_TIMEOUT_SECONDS = 30


def enrol(state_dir: Path, token: str, name: str | None = None, address: str | None = None) -> str:
    """Join the token's cloud, and return the node's name. `address` overrides the token's."""
    borrowed = _credentials_in(token)
    if address is not None:
        try:
            borrowed = replace(borrowed, address=str(Address.parse(address)))
        except ValueError as error:
            raise UserError(f"The cloud's address: {error}") from None
    _check_writable(state_dir)

    key = new_key()
    signing_request = x509.CertificateSigningRequestBuilder(x509.Name([])).sign(
        key, hashes.SHA256()
    )
    request = EnrolRequest(
        signing_request=signing_request.public_bytes(Encoding.PEM), name=name or ""
    )
    try:
        with borrowed.channel() as channel:
            reply = GatewayStub(channel).Enrol(request, timeout=_TIMEOUT_SECONDS)
    except grpc.RpcError as error:
        if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
            raise UserError(
                f"Cannot reach the token's cloud at {borrowed.address}. Check that it runs, that "
                "this address leads to it from here, and that the token has not expired. "
                f"({error.details()})"
            ) from error
        raise UserError(error.details()) from error
    own = replace(borrowed, certificate=reply.certificate, key=key_pem(key))
    own.save(identity_path(state_dir))
    return reply.name


def _credentials_in(text: str) -> Credentials:
    try:
        token = token_from_text(text)
        key = ec.derive_private_key(int.from_bytes(token.secret), CURVE)
    except ValueError:
        raise UserError(
            "That is not a whole token. Copy all that `sensegate tokens create` prints."
        ) from None
    return Credentials(
        address=token.address,
        authority=ssl.DER_cert_to_PEM_cert(token.authority),
        certificate=ssl.DER_cert_to_PEM_cert(token.certificate),
        key=key_pem(key),
    )


def _check_writable(state_dir: Path) -> None:
    """Find out before the token is spent."""
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=state_dir).close()
    except OSError as error:
        raise UserError(
            f"Cannot write to {state_dir}: {error.strerror}. Enrol as the user that runs the agent."
        ) from error
