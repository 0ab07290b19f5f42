"""Lets `python -m auditperf` stand in for the installed command."""

from auditperf.cli import main

raise SystemExit(main())
