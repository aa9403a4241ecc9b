import hashlib


def digest(value: str) -> str:
    """Stands in for a value that may be secret, or too long to store."""
    return hashlib.sha256(value.encode(errors="backslashreplace")).hexdigest()[:32]
