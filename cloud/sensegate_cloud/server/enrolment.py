"""Issues enrolment tokens, exchanges them for node certificates, and certifies operators.

gRPC's Python server requires a client certificate from every caller, or from none. So a token is
itself a certificate with its key, and its role allows only the Enrol call.
"""

import re
import secrets
import time
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding
from sqlalchemy import Connection

from sensegate_cloud.server import OPERATOR_ROLES
from sensegate_cloud.server.authority import Authority
from sensegate_cloud.server.callers import fingerprint_of
from sensegate_cloud.store import alerts, nodes, operators, tokens
from sensegate_cloud.store.labels import Labels
from sensegate_cloud.store.locks import advisory_lock
from sensegate_common.errors import UserError
from sensegate_proto.keys import CURVE, certificate_pem, new_key
from sensegate_proto.tokens import token_to_text
from sensegate_proto.v1.gateway_pb2 import Certificates, EnrolReply, EnrolRequest, Token
from sensegate_proto.v1.operator_pb2 import CreateOperatorRequest

NODE_LIFETIME = timedelta(days=30)
# How long a gateway may be off, and still come back by itself.
RENEWAL_LIFETIME = timedelta(days=400)
_OPERATOR_LIFETIME = timedelta(days=365)
_MAX_TOKEN_LIFETIME = timedelta(days=365)
# The certificate outlives its token, so that a late caller is told why and not just cut off.
_CERTIFICATE_GRACE = timedelta(days=30)
_NEW_TOKEN_HINT = "Make another with: sensegate tokens create"


def create_token(
    connection: Connection,
    authority: Authority,
    address: str,
    name: str,
    lifetime: timedelta,
    labels: Labels,
) -> str:
    """Store a new token, and return its text. `address` is where the gateway will connect."""
    if name:
        _check_name(name, "a node")
    if not timedelta(0) < lifetime <= _MAX_TOKEN_LIFETIME:
        raise UserError(f"A token must last more than 0s, and at most {_MAX_TOKEN_LIFETIME.days}d.")
    now = datetime.now(UTC)
    key = new_key()
    certificate = authority.certify(
        "token", "", key.public_key(), now + lifetime + _CERTIFICATE_GRACE
    )
    fingerprint = fingerprint_of(key.public_key())
    tokens.add(
        connection, fingerprint, name or None, now.timestamp(), (now + lifetime).timestamp(), labels
    )
    token = Token(
        address=address,
        authority=authority.certificate.public_bytes(Encoding.DER),
        certificate=certificate.public_bytes(Encoding.DER),
        secret=key.private_numbers().private_value.to_bytes(CURVE.key_size // 8),
    )
    return token_to_text(token)


def redeem_token(
    connection: Connection, authority: Authority, fingerprint: str, request: EnrolRequest
) -> EnrolReply:
    """Spend a token, and enrol its gateway. After a UserError the token is still unspent."""
    now = time.time()
    token = tokens.lock(connection, fingerprint)
    if token is None:
        raise UserError(f"The cloud does not know this token. {_NEW_TOKEN_HINT}")
    key = _key_of(request.signing_request)
    if token.used_by is not None:
        if not nodes.accepts_key(connection, token.used_by, fingerprint_of(key)):
            raise UserError(f"This token has been used already. {_NEW_TOKEN_HINT}")
        # The same gateway again, which did not hear the reply.
        issued = certify_node(authority, token.used_by, key)
        return EnrolReply(name=token.used_by, certificates=issued)
    if token.state(now) == "revoked":
        raise UserError(f"This token has been revoked. {_NEW_TOKEN_HINT}")
    if token.state(now) == "expired":
        raise UserError(f"This token has expired. {_NEW_TOKEN_HINT}")

    name = request.name or token.name or f"gateway-{secrets.token_hex(4)}"
    _check_name(name, "a node")
    if token.name and name != token.name:
        raise UserError(f"This token is for the name {token.name}. Give that name, or none.")
    advisory_lock(connection, f"node {name}")
    if not token.name and nodes.exists(connection, name):
        raise UserError(
            f"A node is named {name} already. Choose another name, or replace that node with a "
            f"token from: sensegate tokens create --name {name}"
        )
    tokens.spend(connection, fingerprint, name)
    nodes.enrol(connection, name, fingerprint_of(key), now, token.labels)
    alerts.clear_for_replaced(connection, name, now)
    return EnrolReply(name=name, certificates=certify_node(authority, name, key))


def certify_node(authority: Authority, name: str, key: ec.EllipticCurvePublicKey) -> Certificates:
    """A node's two certificates: one to connect with, and a longer-lived one to renew that."""
    now = datetime.now(UTC)
    return Certificates(
        node=certificate_pem(authority.certify("node", name, key, now + NODE_LIFETIME)),
        renewal=certificate_pem(authority.certify("renewal", name, key, now + RENEWAL_LIFETIME)),
    )


def create_operator(
    connection: Connection, authority: Authority, request: CreateOperatorRequest
) -> str:
    """Store a new operator, and return their certificate in PEM."""
    name, now = request.name, datetime.now(UTC)
    _check_name(name, "an operator")
    if request.role not in OPERATOR_ROLES:
        raise UserError(f"An operator's role is {' or '.join(OPERATOR_ROLES)}.")
    advisory_lock(connection, "operators")
    if operators.is_active(connection, name, now.timestamp()):
        raise UserError(f"An operator is named {name} already. Choose another name, or revoke it.")
    key, until = _key_of(request.signing_request), now + _OPERATOR_LIFETIME
    operators.put(connection, name, fingerprint_of(key), request.role, until.timestamp())
    return certificate_pem(authority.certify("operator", name, key, until))


def _check_name(name: str, of: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,47}", name):
        raise UserError(
            f"{name[:60]!r} cannot name {of}. Use up to 48 of a-z, A-Z, 0-9, '.', '_' and '-', "
            "starting with a letter or digit."
        )


def _key_of(pem: bytes) -> ec.EllipticCurvePublicKey:
    try:
        signing_request = x509.load_pem_x509_csr(pem)
        key = signing_request.public_key()
        if (
            isinstance(key, ec.EllipticCurvePublicKey)
            and key.curve.name == CURVE.name
            and signing_request.is_signature_valid
        ):
            return key
    except (ValueError, UnsupportedAlgorithm):
        pass
    raise UserError("The signing request must be PEM, signed with its own P-256 key.")
