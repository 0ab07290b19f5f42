"""Changes a file of a build tree, without a whole rebuild if a header only gains a constant.

`names` adds flags to fs.h, which nearly every file includes. A file that does not name them
compiles to the same code. Only the line that a warning gives for such a header can be out of date.
"""

import difflib
import os
import re
from pathlib import Path

from auditperf.core import cache, proc

_CONSTANT = re.compile(rb"#define[ \t]+(\w+)[ \t]+(?:0x[0-9a-fA-F]+|\d+)\s*(?:/\*[^*]*\*/)?")
_COMMENT = re.compile(rb"/\*[^*]*\*/")


def changed_constants(old: bytes, new: bytes) -> set[str] | None:
    """The constants that two forms of a header differ in, or None if anything else differs."""
    names = set()
    forms = [old.splitlines(), new.splitlines()]
    for tag, *edges in difflib.SequenceMatcher(None, forms[0], forms[1]).get_opcodes():
        if tag == "equal":
            continue
        for lines, start, end in zip(forms, edges[::2], edges[1::2], strict=True):
            if start and lines[start - 1].endswith(b"\\"):
                return None
            for line in lines[start:end]:
                if found := _CONSTANT.fullmatch(line):
                    names.add(found[1].decode())
                elif not _COMMENT.fullmatch(line):
                    return None
    return names


def _users(tree: Path, names: set[str]) -> list[Path]:
    """The files that have one of `names` anywhere but in the line of a constant."""
    # grep's status is 1 if it finds nothing.
    search = ["sh", "-c", 'grep -rlZwF -e "$1" . || [ $? = 1 ]', "sh", "\n".join(names)]
    listing = proc.output(search, cwd=tree, env={"LC_ALL": "C"})
    word = re.compile(rf"\b(?:{'|'.join(names)})\b".encode())

    def uses(file: Path) -> bool:
        lines = file.read_bytes().splitlines()
        return any(word.search(line) and not _CONSTANT.fullmatch(line) for line in lines)

    return [tree / name for name in listing.split("\0") if name and uses(tree / name)]


def write(tree: Path, path: Path, content: bytes) -> None:
    """Give `path` its `content`, so that make compiles again all that this can change."""
    is_shared = path.is_relative_to(tree / "include/linux") and path.exists()
    names = changed_constants(path.read_bytes(), content) if is_shared else None
    users = _users(tree, names) if names else []
    if not names or path in users:
        cache.write(path, content)
        return
    # These come first, so that an interrupt leaves too much to compile and not too little.
    for user in users:
        cache.write(user, user.read_bytes())
    before = path.stat()
    cache.write(path, content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
