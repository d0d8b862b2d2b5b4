"""Running a process: the supervisor, logs, health and systemd."""
