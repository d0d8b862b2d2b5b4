---
fixes:
  - |
    A migration that was rolled back and tried again to the same host got no event if
    the Southbound database did not show the rollback, as after a relay's reconnect.
    The engine now follows such ports in the Northbound database. An application that
    lends the engine its connections should monitor ``name`` and ``options`` of
    ``Logical_Switch_Port``.
