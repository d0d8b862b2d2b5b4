---
fixes:
  - |
    A live migration hung if the port's status changed just as Nova set ``migrating_to``,
    since Neutron could then skip its only write of the request to OVN. The driver now
    has the port written again.
