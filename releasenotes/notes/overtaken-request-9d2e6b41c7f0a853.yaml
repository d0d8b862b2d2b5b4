---
fixes:
  - |
    With ``ovs_create_tap``, a live migration could hang if the port's status changed just
    as Nova set ``migrating_to``, since Neutron then skipped its only write of the request
    to OVN. The driver now has the port written again.
