---
fixes:
  - |
    A migration that was rolled back and tried again to the same host got no event if
    the Southbound database did not show the rollback, as after a relay's reconnect.
    The engine now follows such ports in the Northbound database. An application that
    lends the engine its connections should monitor ``name`` and ``options`` of
    ``Logical_Switch_Port``.
  - |
    With the Neutron driver, a retry got no event if a failed rollback had left both
    ``migrating_to`` and the destination's TAP behind.
