"""Run the newest base's checkpatch on C files, and reuse its verdict on unchanged ones."""

import sys
from pathlib import Path

from auditperf.kernel import checking
from auditperf.series import sources

tree = sources.get(sources.bases()[-1]).path
paths = (Path(name).resolve() for name in sys.argv[1:])
problems = [line for path in paths for line in checking.complaints(tree, path, "--file")]
sys.exit("\n".join(problems) or 0)
