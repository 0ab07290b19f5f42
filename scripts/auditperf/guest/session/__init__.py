"""A guest for the user's own commands, with the host's /usr and a real auditd."""
