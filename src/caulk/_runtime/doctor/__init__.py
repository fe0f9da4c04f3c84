"""Examines the machine's drivers. Each is loaded only in a child process, which may crash or hang."""
