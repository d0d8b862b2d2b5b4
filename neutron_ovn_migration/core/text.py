"""Names from OVN and Neutron as harmless text."""


def printable(text: str) -> str:
    """Keep line breaks and terminal escapes in a name from acting."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
