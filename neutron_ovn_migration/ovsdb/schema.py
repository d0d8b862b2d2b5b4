"""The columns needed of a database, and the check that they exist."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from neutron_ovn_migration.core.errors import ConfigError


@dataclass(frozen=True)
class Schema:
    """A database's name, and the columns that we need of it."""

    name: str
    title: str
    columns: Mapping[str, tuple[str, ...]]
    #: The database that people mistake for this one.
    counterpart: str = ""

    def missing(self, present: Mapping[str, Collection[str]]) -> str:
        """The needed columns that are not `present`, as a list in words."""
        return ", ".join(
            f"{table}.{column}"
            for table, columns in self.columns.items()
            for column in columns
            if column not in present.get(table, ())
        )

    def check_server(self, present: Mapping[str, Collection[str]]) -> None:
        if missing := self.missing(present):
            raise ConfigError(
                f"this OVN is too old: its {self.title} database lacks {missing}; "
                f"22.09 or later is needed"
            )
