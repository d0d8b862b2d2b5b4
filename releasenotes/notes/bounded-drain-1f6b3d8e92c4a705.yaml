---
fixes:
  - |
    ``drain`` no longer waits for ever. A migration of which Nova has said nothing for an hour
    is ``stuck``, and an earlier run's program gets ``--fit-timeout`` to end. A server that
    comes to the host late is checked like the others, and one whose other task has ended is
    tried again.
  - |
    On the kernel's datapath, a carried TCP connection keeps its whole timeout. It could
    expire after five idle minutes.
  - |
    ``port finish --to HOST`` pins a port whose old host is gone from SB. It used to be refused.
  - |
    With the Neutron driver, an event that Neutron sent as one migration ended could release
    the port's next migration early, if that began within seconds.
