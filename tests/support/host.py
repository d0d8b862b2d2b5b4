"""An application with ovsdbapp connections of its own, as Neutron has."""

from ovsdbapp.backend.ovs_idl import connection, event, idlutils

from neutron_ovn_migration import HostConnections


class Host:
    def __init__(self, nb, sb, handler=None, sb_tables=None, **options):
        self._options = options
        self.handler = handler or event.RowEventHandler()
        self.nb = self._connect(nb, "OVN_Northbound", None)
        self.sb = self._connect(sb, "OVN_Southbound", sb_tables)
        self.connections = HostConnections(nb=self.nb, sb=self.sb, handler=self.handler)

    def _connect(self, remote, database, tables):
        helper = idlutils.get_schema_helper(remote, database)
        idl = connection.OvsdbIdl.from_server(
            remote, database, helper=helper, helper_tables=tables, **self._options
        )
        if database == "OVN_Southbound":
            idl.notify = self.handler.notify
        made = connection.Connection(idl, 10)
        made.start()
        return made

    def close(self):
        self.nb.stop(5)
        self.sb.stop(5)
        self.handler.shutdown()
