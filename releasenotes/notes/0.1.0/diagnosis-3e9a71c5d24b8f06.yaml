---
features:
  - |
    ``explain``, ``check``, ``status`` and ``audit`` say why a migration is
    stuck or would be, live or from a ``snapshot`` (format version 1).
  - |
    The agent and the driver log each migration's stages, which ``timeline``
    turns into a table or a page. Long-running commands can serve Prometheus
    metrics and health routes.
