"""Run the newest base's checkpatch on C files, and reuse its verdict on unchanged ones."""

import sys
from pathlib import Path

from auditperf.source import sources
from auditperf.trees import patchcheck

tree = sources.get(sources.bases()[-1]).path
findings = (patchcheck.checkpatch_file(tree, Path(name).resolve()) for name in sys.argv[1:])
problems = [line for finding in findings for line in finding.problems]
sys.exit("\n".join(problems) or 0)
