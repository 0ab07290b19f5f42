"""The server that gives `run` its /usr. test_run.py has a real kernel as the client."""

import errno
import struct

import pytest

from auditperf.kernel.guest import share
from tiny_kernel import write

ROOT, FILE = 0, 1
ERROR, READDIR, CREATE, ATTACH, WALK, READ, WRITE = 7, 40, 14, 104, 110, 116, 118


@pytest.fixture
def ask(tmp_path):
    write(tmp_path, {"usr/bin/tool": "program", "private/key": "secret"})
    (tmp_path / "usr/directory").symlink_to("../private")
    (tmp_path / "usr/file").symlink_to("../private/key")
    with share.serving(tmp_path / "usr") as connection, connection.makefile("rb") as replies:

        def request(kind, fid, body=b""):
            connection.sendall(struct.pack("<IBHI", 11 + len(body), kind, 1, fid) + body)
            size, answered, _ = struct.unpack("<IBH", replies.read(7))
            reply = replies.read(size - 7)
            if answered == ERROR:
                raise OSError(int.from_bytes(reply, "little"), "refused")
            return reply

        request(ATTACH, ROOT)
        yield request


def read(ask, *names, kind=READ, offset=0, count=100):
    path = b"".join(struct.pack("<H", len(name)) + name.encode() for name in names)
    ask(WALK, ROOT, struct.pack("<IH", FILE, len(names)) + path)
    return ask(kind, FILE, struct.pack("<QI", offset, count))[4:]


def test_a_file_is_read_in_parts_and_never_written(ask):
    assert read(ask, "bin", "tool", offset=3, count=2) == b"gr"
    for kind in (WRITE, CREATE):
        with pytest.raises(OSError, match=rf"\[Errno {errno.EROFS}\]"):
            ask(kind, FILE)


def test_a_listing_continues_where_it_stopped(ask):
    entries = [read(ask, kind=READDIR, offset=offset, count=40) for offset in range(6)]
    assert [entry[24:] for entry in entries] == [b".", b"..", b"bin", b"directory", b"file", b""]


@pytest.mark.parametrize(
    "names", [["..", "private", "key"], ["../private/key"], ["directory", "key"], ["file"]]
)
def test_nothing_outside_is_served(ask, names):
    with pytest.raises(OSError, match="refused"):
        read(ask, *names)
    assert read(ask, "bin", "tool") == b"program"
