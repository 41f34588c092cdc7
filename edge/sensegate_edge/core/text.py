"""Makes text from devices and file names safe to store, and safe to print."""


def valid_text(text: str) -> str:
    """Escape lone surrogates, which a file name or a URL can hold and UTF-8 cannot."""
    return text.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """Escape control characters, so that a device's text cannot drive the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
