"""What callers may catch. Each message is one line that names the cause."""


class MigrationError(Exception):
    """The base of every error that this package raises on purpose."""


class ConfigError(MigrationError):
    """A setting is missing or wrong; trying again will not help."""


class LoginRefusedError(ConfigError):
    """Keystone has refused the credentials. Sending them again can lock the account."""


class RefusedError(MigrationError):
    """The request does not fit what OVN holds. Nothing was written."""


class UnreachableError(MigrationError):
    """A service did not answer; trying again may help."""


class BusyError(UnreachableError):
    """A service has turned a request away for now, and has not acted on it."""

    def __init__(self, message: str, retry_after: float) -> None:
        super().__init__(message)
        #: The seconds that it asks us to wait; 0 if it does not say.
        self.retry_after = retry_after


def ambiguous(name: str, servers: list[str]) -> RefusedError:
    some = ", ".join(sorted(servers)[:5])
    if len(servers) > 5:
        some += ", ..."
    return RefusedError(
        f"{len(servers)} servers are named {name!r}; give an ID: {some}"
    )
