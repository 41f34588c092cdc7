"""Enrols the gateway in a cloud with a one-time token, and follows that cloud to a new address."""

import asyncio
import ssl
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec

from sensegate_common.errors import UserError
from sensegate_common.files import write_private
from sensegate_edge.uplink.identity import identity_path, load_identity
from sensegate_edge.uplink.renewal import prove
from sensegate_edge.uplink.rpc import RefusedError, connection_errors
from sensegate_proto.addresses import Address
from sensegate_proto.channels import Credentials
from sensegate_proto.keys import CURVE, key_from_pem, key_pem, new_key, signing_request_pem
from sensegate_proto.tokens import token_from_text
from sensegate_proto.v1.gateway_pb2 import EnrolReply, EnrolRequest
from sensegate_proto.v1.gateway_pb2_grpc import GatewayStub

_TIMEOUT_SECONDS = 30


def enrol(state_dir: Path, token: str, name: str | None = None, address: str | None = None) -> str:
    """Join the token's cloud, and return the node's name. `address` overrides the token's."""
    temporary = _credentials_in(token)
    if address is not None:
        temporary = _at(address, temporary)
    pending = state_dir / "enrolling.pem"
    key = _load_or_create_key(pending)
    request = EnrolRequest(signing_request=signing_request_pem(key), name=name or "")
    reply = _redeem(temporary, request)
    issued = reply.certificates
    own = replace(temporary, certificate=issued.node, renewal=issued.renewal, key=key_pem(key))
    own.save(identity_path(state_dir))
    pending.unlink(missing_ok=True)
    return reply.name


def change_address(state_dir: Path, address: str, check: bool = True) -> None:
    """Dial the same cloud at another address. With `check`, only if it answers there."""
    moved = _at(address, load_identity(state_dir))
    if check:
        try:  # with the longer-lived certificate, since the other may have expired meanwhile
            asyncio.run(prove(replace(moved, certificate=moved.renewal)))
        except ConnectionError as error:
            raise UserError(
                f"This gateway's cloud does not answer at {moved.address}, so nothing is changed. "
                f"Check the address, or give --no-check if the cloud is not there yet. ({error})"
            ) from error
    # It is loaded again, because a running agent may have renewed its certificates.
    _at(address, load_identity(state_dir)).save(identity_path(state_dir))


def _at(address: str, credentials: Credentials) -> Credentials:
    try:
        return replace(credentials, address=str(Address.parse(address)))
    except ValueError as error:
        raise UserError(f"The cloud's address: {error}") from None


def _redeem(temporary: Credentials, request: EnrolRequest) -> EnrolReply:
    try:
        with connection_errors(), temporary.channel() as channel:
            return GatewayStub(channel).Enrol(request, timeout=_TIMEOUT_SECONDS)
    except RefusedError as error:
        raise UserError(str(error)) from error
    except ConnectionError as error:
        raise UserError(
            f"Cannot reach the token's cloud at {temporary.address}. Check that it runs, that "
            f"this address leads to it from here, and that the token has not expired. ({error})"
        ) from error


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


def _load_or_create_key(path: Path) -> ec.EllipticCurvePrivateKey:
    """The key is saved before the token is spent, so it can ask again if the reply is lost."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        key = new_key()
        with suppress(FileNotFoundError, ValueError):
            key = key_from_pem(path.read_bytes())
        write_private(path, key_pem(key).encode())
    except OSError as error:
        raise UserError(
            f"Cannot write to {path.parent}: {error.strerror}. "
            "Enrol as the user that runs the agent."
        ) from error
    return key
