"""How the cloud and a gateway name what a rollout changes."""

from hashlib import blake2b

# A task's name is the subject of its models.
POLICY, MAPPINGS = "policy", "mappings"
MAX_MAPPINGS_BYTES = 256 * 1024
MAX_PROBLEM = 400


def digest_of(value: str) -> str:
    """Empty for the empty value, which is what a gateway has before any rollout."""
    return value and blake2b(value.encode(), digest_size=8).hexdigest()
