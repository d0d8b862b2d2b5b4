"""Turn options into the plain values that the library takes."""

import contextlib
import dataclasses
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from oslo_config import cfg
from oslo_log import _options as oslo_log_options
from stevedore import extension, named

from neutron_ovn_migration.conf import files, options, spelling
from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.core.settings import Settings
from neutron_ovn_migration.notifiers import nova, webhook
from neutron_ovn_migration.notifiers.base import Notifier
from neutron_ovn_migration.openstack.clients import Clients, clients, with_login
from neutron_ovn_migration.openstack.neutron import NeutronApi
from neutron_ovn_migration.openstack.nova import NovaApi
from neutron_ovn_migration.ovn.placement import activation_strategy
from neutron_ovn_migration.ovn.switch import Switch
from neutron_ovn_migration.ovsdb.remotes import Databases, Tls, tls_contents, uses_tls

NOTIFIERS = "neutron_ovn_migration.notifiers"
#: Among `uses`, it stands for the groups of the notifiers that are listed.
NOTIFIER_GROUPS = "notifiers"


def read_files(
    paths: Sequence[str], uses: Collection[str] = (), extensions: Sequence[cfg.Opt] = ()
) -> "Configuration":
    """Parse into a private ConfigOpts, so that no option clashes with a host's.

    `extensions` has the options that the chassis agent's extensions declare.
    """
    conf = cfg.ConfigOpts()
    conf.register_opts(options.OVN, "ovn")
    conf.register_opts(options.OVS, "ovs")
    entries = files.parse(conf, paths)
    # Registered after parsing, since a bad value of a command-line option
    # makes oslo.config print its own usage and exit.
    for _, log_options in oslo_log_options.list_opts():
        conf.register_opts(log_options)
    conf.register_opts(options.NEUTRONS)
    configuration = Configuration(conf, entries, uses, extensions=extensions)
    groups = dict(options.list_opts())
    check_values(conf, [name for name in conf if name not in groups])
    return configuration


class Configuration:
    """Reads a parsed ConfigOpts whose [ovn] options are ours, or Neutron's own."""

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        entries: Sequence[files.Entry] = (),
        uses: Collection[str] = (),
        without: Collection[str] = (),
        extensions: Sequence[cfg.Opt] = (),
    ) -> None:
        """Check the options, and build the engine's settings.

        A fault is an error in [ovn], [ovn_migration] and the groups in `uses`, and
        elsewhere a warning. The notifiers in `without` are the caller's job.
        """
        self.conf = conf
        self._without = without
        conf.register_opts(options.OVN_MIGRATION, "ovn_migration")
        conf.register_opts(options.KUBEVIRT, "ovn_migration_kubevirt")
        conf.register_opts(options.CHASSIS, "ovn_migration_chassis")
        known = {group: {o.dest for o in opts} for group, opts in options.list_opts()}
        for option in extensions:
            conf.register_opt(option, "ovn_migration_chassis")
            names = [option.dest, *(old.name for old in option.deprecated_opts)]
            known["ovn_migration_chassis"].update(filter(None, names))
        self.warnings = list(spelling.near_misses(entries, known))
        used = {"ovn", "ovn_migration", *uses}
        if NOTIFIER_GROUPS in uses:
            listed = _read(conf.ovn_migration, "ovn_migration", "notifiers")
            groups = {"webhook": webhook.GROUP, "nova": nova.GROUP}
            used |= {groups[name] for name in groups.keys() & {*listed} - {*without}}
        for group in known:
            try:
                _check_group(conf, group, entries)
            except ConfigError as error:
                if group in used:
                    raise
                self.warnings.append(str(error))
        self._registered = set(conf)
        ours = self.conf.ovn_migration
        self.settings = Settings(
            # Neutron announces that it will drop the option, and then always make the TAP.
            ovs_create_tap="ovs_create_tap" not in conf.ovn or conf.ovn.ovs_create_tap,
            **{
                field.name: ours[field.name]
                for field in dataclasses.fields(Settings)
                if field.name in ours
            },
        )
        # Before Neutron 26 there is no such option.
        strategy = getattr(conf.ovn, "live_migration_activation_strategy", "rarp")
        self.activation_strategy = activation_strategy(strategy)

    @property
    def agent_down_time(self) -> float:
        """Seconds of silence after which Neutron calls dead a chassis two bumps behind."""
        return float(self.conf.agent_down_time or 0)

    @property
    def probes_by_default(self) -> bool:
        found = self.conf.get_location("ovsdb_probe_interval", "ovn")
        return bool(found and found.location is cfg.Locations.opt_default)

    def databases(self, nb: str | None = None, sb: str | None = None) -> Databases:
        return self._databases({"nb": self._need("nb", nb), "sb": self._need("sb", sb)})

    def one_database(
        self, db: str, given: str | None, remote: str, tls: Tls | None
    ) -> Databases:
        """How to reach "nb" or "sb" alone. `remote` and `tls` fill in for unset options."""
        return self._databases({db: self._need(db, given, remote)}, tls)

    def remote(self, db: str, given: str | None) -> str | None:
        """A database's remotes: from `given`, else the files, else the environment."""
        if given is not None:
            return given
        found = self.conf.ovn[f"ovn_{db}_connection"] or os.getenv(
            f"OVN_{db.upper()}_DB"
        )
        # Neutron declares a list.
        return ",".join(found) if isinstance(found, list) else found or None

    def switch(self, remote: str | None = None) -> Switch:
        """A hypervisor's own database. For `ssl:` it takes SB's files, or else NB's."""
        usual = f"unix:{os.getenv('OVS_RUNDIR') or options.OVS_RUN_DIR}/db.sock"
        remote = remote or self.conf.ovs.ovsdb_connection or usual
        ovn = self.conf.ovn
        db = "nb" if ovn.ovn_nb_private_key and not ovn.ovn_sb_private_key else "sb"
        name = self.conf.ovn_migration_chassis.chassis_name
        return Switch(self._databases({db: remote}), name)

    def kubeconfig(self, given: str | None) -> str | None:
        return given or self.conf.ovn_migration_kubevirt.kubeconfig or None

    def _databases(
        self, remotes: dict[str, str], found: Tls | None = None
    ) -> Databases:
        ovn = self.conf.ovn
        tls = [
            self._tls(db, found) for db, remote in remotes.items() if uses_tls(remote)
        ]
        if tls and tls_contents(tls[0]) != tls_contents(tls[-1]):
            raise ConfigError(
                "[ovn] names different TLS files for NB and SB, and python-ovs "
                "allows one set a process"
            )
        if ovn.ovsdb_probe_interval is None:
            raise ConfigError("ovsdb_probe_interval must be a number of milliseconds")
        return Databases(
            nb=remotes.get("nb") or remotes["sb"],
            sb=remotes.get("sb") or remotes["nb"],
            tls=tls[0] if tls else None,
            timeout=ovn.ovsdb_connection_timeout,
            probe_interval=ovn.ovsdb_probe_interval / 1000,
        )

    def notifiers(self) -> dict[str, Notifier]:
        listed = dict.fromkeys(filter(None, self.conf.ovn_migration.notifiers))
        if not listed and not self._without:
            raise ConfigError("[ovn_migration] notifiers is empty")
        names = [name for name in listed if name not in self._without]
        classes = _load_notifier_classes(names)
        notifiers = {}
        for name in names:
            with self._blaming(f"the notifier {name!r}"):
                notifiers[name] = classes[name].from_config(self.conf)
        return notifiers

    def clients(self) -> Clients:
        with self._blaming("the clients for Neutron and Nova"):
            return clients(self.conf)

    def both_clients(self, cloud: str | None) -> tuple[NeutronApi, NovaApi]:
        neutron, nova = with_login(self.clients(), cloud)
        if nova is None or neutron is None:
            group = "nova" if nova is None else "neutron"
            raise ConfigError(
                f"calling {group.title()} needs [{group}] auth_type, --os-cloud or an openrc"
            )
        return neutron, nova

    def _need(self, db: str, given: str | None, found: str = "") -> str:
        if (remote := self.remote(db, given)) is None and not found:
            raise ConfigError(
                f"no {db.upper()} remote: give --{db}, or set [ovn] ovn_{db}_connection "
                f"or OVN_{db.upper()}_DB"
            )
        return found if remote is None else remote

    def _tls(self, db: str, found: Tls | None) -> Tls:
        paths = {}
        for field in dataclasses.fields(Tls):
            option = f"ovn_{db}_{field.name}"
            paths[field.name] = self.conf.ovn[option] or getattr(found, field.name, "")
            if not paths[field.name]:
                raise ConfigError(f"an ssl: remote needs [ovn] {option}")
        return Tls(**paths)

    @contextlib.contextmanager
    def _blaming(self, what: str) -> Iterator[None]:
        """Turn any failure to build `what` from the options into a ConfigError."""
        try:
            yield
        except ConfigError:
            raise
        except Exception as error:
            check_values(self.conf, set(self.conf) - self._registered)
            raise ConfigError(f"cannot set up {what}: {error!r}") from None


def _check_group(
    conf: cfg.ConfigOpts, group: str, entries: Sequence[files.Entry]
) -> None:
    for entry in entries:
        if entry.swallows and entry.section.lower() == group:
            raise ConfigError(
                f"{entry.path!r}: the option below {entry.key!r} is indented, "
                f"which makes it part of that value"
            )
    if group.startswith("ov") and group in conf:
        check_values(conf, [group])


def check_values(conf: cfg.ConfigOpts, names: Iterable[str]) -> None:
    """Read these groups and options: oslo.config converts a value only then."""
    for name in names:
        value = _read(conf, "DEFAULT", name)
        if isinstance(value, cfg.ConfigOpts.GroupAttr):
            for option in value:
                _read(value, name, option)


def _read(group: Any, section: str, option: str) -> Any:
    try:
        return group[option]
    except cfg.NoSuchOptError:
        # Its own message would repeat part of the value, maybe a password.
        cause = "'$' refers to another option; write '$$' for a dollar sign"
    except RecursionError:
        cause = "its '$' refers to itself"
    except (cfg.Error, ValueError) as error:
        cause = str(error).rpartition("is not valid: ")[2].replace("\n", " ")
    raise ConfigError(f"bad value for [{section}] {option}: {cause}")


def _load_notifier_classes(names: list[str]) -> dict[str, type[Notifier]]:
    def failed(manager: object, entry_point: Any, error: BaseException) -> None:
        raise ConfigError(f"cannot load the notifier {entry_point.name!r}: {error!r}")

    def missing(unknown: Any) -> None:
        manager: Any = extension.ExtensionManager(
            NOTIFIERS, on_load_failure_callback=lambda *_: None
        )
        raise ConfigError(
            f"[ovn_migration] notifiers names {min(unknown)!r}, but those installed "
            f"are {', '.join(sorted(manager.entry_points_names()))}"
        )

    loaded: Any = named.NamedExtensionManager(
        NOTIFIERS,
        names,
        on_load_failure_callback=failed,
        on_missing_entrypoints_callback=missing,
    )
    for found in loaded:
        if not (isinstance(found.plugin, type) and issubclass(found.plugin, Notifier)):
            raise ConfigError(f"the notifier {found.name!r} is not a Notifier subclass")
    return {found.name: found.plugin for found in loaded}
