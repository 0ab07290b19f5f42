"""Serves a directory to a guest, read-only, in 9P2000.L over a socket.

QEMU has such a server, but Red Hat and Oracle build it without.
"""

import errno
import os
import socket
import stat
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_HEADER = struct.Struct("<IBH")
_ERROR, _STATFS, _OPEN, _READLINK, _GETATTR, _XATTRWALK, _READDIR = 7, 8, 12, 22, 24, 30, 40
_VERSION, _ATTACH, _FLUSH, _WALK, _READ, _CLUNK = 100, 104, 108, 110, 116, 120
_BASIC_ATTRIBUTES = 0x7FF
_V9FS_MAGIC = 0x01021997
_QID_TYPES = {stat.S_IFDIR: 0x80, stat.S_IFLNK: 0x02}


def _string(text: bytes) -> bytes:
    return struct.pack("<H", len(text)) + text


def _counted(content: bytes) -> bytes:
    return struct.pack("<I", len(content)) + content


class Server:
    """Follows no symbolic link and no `..`: the guest's kernel resolves both by itself."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self._paths: dict[int, Path] = {}
        self._listings: dict[int, list[str]] = {}
        # Inode numbers repeat where the directory spans several file systems.
        self._numbers: dict[tuple[int, int], int] = {}

    def serve(self, connection: socket.socket) -> None:
        with suppress(ConnectionError), connection.makefile("rb") as requests:
            while len(header := requests.read(_HEADER.size)) == _HEADER.size:
                size, kind, tag = _HEADER.unpack(header)
                request = requests.read(max(size - _HEADER.size, 0))
                try:
                    kind, reply = kind + 1, self.answer(kind, request)
                except (OSError, KeyError, ValueError, struct.error) as failure:
                    number = failure.errno if isinstance(failure, OSError) else errno.EINVAL
                    kind, reply = _ERROR, struct.pack("<I", number)
                connection.sendall(_HEADER.pack(_HEADER.size + len(reply), kind, tag) + reply)

    def answer(self, kind: int, request: bytes) -> bytes:
        if kind == _VERSION:
            return request[:4] + _string(b"9P2000.L")
        if kind == _FLUSH:
            return b""
        fid, rest = int.from_bytes(request[:4], "little"), request[4:]
        if kind == _ATTACH:
            self._paths[fid] = self._root
            return self._qid(self._root.lstat())
        path = self._paths[fid]
        if kind == _WALK:
            return self._walk(path, rest)
        if kind == _CLUNK:
            del self._paths[fid]
            self._listings.pop(fid, None)
            return b""
        if kind == _GETATTR:
            return self._attributes(path.lstat())
        if kind == _OPEN:
            return self._qid(path.lstat()) + bytes(4)
        if kind == _READ:
            offset, count = struct.unpack("<QI", rest)
            file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                return _counted(os.pread(file, count, offset))
            finally:
                os.close(file)
        if kind == _READDIR:
            return _counted(self._entries(fid, *struct.unpack("<QI", rest)))
        if kind == _READLINK:
            return _string(os.readlink(bytes(path)))  # noqa: PTH115
        if kind == _STATFS:
            return struct.pack("<II48xI", _V9FS_MAGIC, 4096, 255)
        raise OSError(errno.EOPNOTSUPP if kind == _XATTRWALK else errno.EROFS, "")

    def _qid(self, status: os.stat_result) -> bytes:
        number = self._numbers.setdefault((status.st_dev, status.st_ino), len(self._numbers) + 1)
        return struct.pack("<BIQ", _QID_TYPES.get(stat.S_IFMT(status.st_mode), 0), 0, number)

    def _walk(self, path: Path, request: bytes) -> bytes:
        new, count = struct.unpack_from("<IH", request)
        at, qids = 6, b""
        for _ in range(count):
            (length,) = struct.unpack_from("<H", request, at)
            name = os.fsdecode(request[at + 2 : at + 2 + length])
            if name == ".." or "/" in name or path.is_symlink():
                raise OSError(errno.ENOENT, "")
            path, at = path / name, at + 2 + length
            qids += self._qid(path.lstat())
        self._paths[new] = path
        return struct.pack("<H", count) + qids

    def _attributes(self, s: os.stat_result) -> bytes:
        fields = (s.st_mode, s.st_uid, s.st_gid, s.st_nlink, s.st_rdev, s.st_size, 4096)
        times = (n for t in (s.st_atime_ns, s.st_mtime_ns, s.st_ctime_ns) for n in divmod(t, 10**9))
        rest = struct.pack("<3I5Q6q32x", *fields, s.st_blocks, *times)
        return struct.pack("<Q", _BASIC_ATTRIBUTES) + self._qid(s) + rest

    def _entries(self, fid: int, offset: int, room: int) -> bytes:
        path, entries = self._paths[fid], b""
        if path.is_symlink():
            raise OSError(errno.ENOTDIR, "")
        if fid not in self._listings:
            self._listings[fid] = [".", "..", *sorted(child.name for child in path.iterdir())]
        for following, name in enumerate(self._listings[fid][offset:], offset + 1):
            status = (path / name).lstat()
            entry = self._qid(status) + struct.pack("<QB", following, status.st_mode >> 12)
            entry += _string(os.fsencode(name))
            if len(entries) + len(entry) > room:
                break
            entries += entry
        return entries


@contextmanager
def serving(root: Path) -> Iterator[socket.socket]:
    """The guest's end of a connection on which `root` is served."""
    ours, theirs = socket.socketpair()
    thread = threading.Thread(target=Server(root).serve, args=(ours,))
    with ours, theirs:
        thread.start()
        try:
            yield theirs
        finally:
            theirs.shutdown(socket.SHUT_RDWR)
            thread.join()
