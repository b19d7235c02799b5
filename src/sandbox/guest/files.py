"""Moves files in and out, and lists the workspace. `transfer.rs` is the other end, and describes the records."""

from __future__ import annotations

import os
import stat

from .channel import CHUNK, Stream, pack, unpack, write_all
from .folders import Folders
from .place import OUTPUTS, Place, remove

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from .notices import Notices

KINDS = {stat.S_IFREG: b"file", stat.S_IFDIR: b"folder", stat.S_IFLNK: b"link"}
RECORDS_IN_A_MESSAGE = 256
# A FIFO must not make us wait for its writer.
READING = os.O_RDONLY | os.O_NONBLOCK


class Files:
    def __init__(self, place: Place) -> None:
        self.folders = Folders()
        self._place = place
        self._notices: Notices | None = None

    def _path(self, relative: bytes) -> bytes:
        return os.path.join(os.fsencode(self._place.root), relative)

    def _record(self, path: bytes, status: os.stat_result, kind: bytes | None = None) -> bytes:
        kind = kind or KINDS.get(stat.S_IFMT(status.st_mode), b"special")
        changed = self.folders.changed_at(path, status)
        self._place.last_look = max(self._place.last_look, changed)
        numbers = (stat.S_IMODE(status.st_mode), status.st_size, status.st_mtime_ns, changed)
        return b"%s %d %d %d %d %s" % (kind, *numbers, path)

    def has(self, record: bytes) -> bool:
        _, _, size, modified, _, path = record.split(b" ", 5)
        try:
            status = os.lstat(self._path(path))
            return (status.st_size, status.st_mtime_ns // 10**9) == (int(size), int(modified) // 10**9)
        except OSError:
            return False

    def survey(self, stream: Stream, fields: list[bytes]) -> None:
        """Lists the paths given (`only`), or all other top-level names (`except`)."""
        choice, *names = fields
        if choice == b"except":
            names = [name for name in os.listdir(self._path(b"")) if name not in names]
        records = []
        for record in self._walk(names):
            records.append(record)
            if len(records) == RECORDS_IN_A_MESSAGE:
                stream.send(pack(*records))
                records.clear()
        if records:
            stream.send(pack(*records))

    def touched(self, stream: Stream, fields: list[bytes]) -> None:
        """Names the outputs that may have changed since they were last listed. In doubt, it is all of them."""
        outputs = os.fsencode(OUTPUTS)
        try:
            from .notices import Notices

            self._notices = self._notices or Notices(self._path(b""), outputs)
        except (ImportError, AttributeError, OSError):
            pass  # There is no ctypes, or no inotify.
        stream.send(pack(*(self._notices.take() if self._notices else [outputs])))

    def inodes(self, stream: Stream, paths: list[bytes]) -> None:
        stream.send(pack(*(_inode(self._path(path)) for path in paths)))

    def _walk(self, paths: list[bytes]) -> Iterator[bytes]:
        """A folder comes before what it holds."""
        root = self._path(b"")
        while paths:
            path = paths.pop()
            try:
                status = os.lstat(root + path)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                yield b"unreadable 0 0 0 0 " + path
                continue
            kind = None
            if self._place.is_skipped(path, status):
                kind = b"skipped"
            elif stat.S_ISDIR(status.st_mode):
                self.folders.note(path, status)
                try:
                    self._allow(root + path, status, 0o500)
                    if self._notices:
                        self._notices.watch(path)
                    paths += [path + b"/" + name for name in os.listdir(root + path)]
                except OSError:
                    kind = b"unreadable"
            yield self._record(path, status, kind)

    def _allow(self, path: bytes, status: os.stat_result, bits: int) -> None:
        """What code has made unreadable is still its work."""
        if status.st_mode & bits != bits and status.st_ctime_ns > self._place.began and status.st_uid == os.getuid():
            os.chmod(path, status.st_mode | bits)

    def fetch(self, stream: Stream, paths: list[bytes]) -> None:
        for path in paths:
            try:
                status = os.lstat(self._path(path))
                if not stat.S_ISREG(status.st_mode):
                    target = os.readlink(self._path(path)) if stat.S_ISLNK(status.st_mode) else b""
                    stream.send(pack(self._record(path, status), target))
                    continue
                self._allow(self._path(path), status, 0o400)
                file = os.open(self._path(path), READING | os.O_NOFOLLOW)
            except OSError as error:
                kind = b"absent" if isinstance(error, (FileNotFoundError, NotADirectoryError)) else b"unreadable"
                stream.send(pack(kind + b" 0 0 0 0 " + path, b""))
                continue
            self._send_file(stream, path, file)

    def read(self, stream: Stream, fields: list[bytes]) -> None:
        try:
            file = os.open(self._path(fields[0]), READING)
        except OSError as error:
            raise OSError(error.strerror) from None
        self._send_file(stream, b"file", file)

    def _send_file(self, stream: Stream, path: bytes, file: int) -> None:
        try:
            status = os.fstat(file)
            left = status.st_size if stat.S_ISREG(status.st_mode) else 0
            chunk = _read(file, left)
            stream.send(pack(self._record(path, status), chunk))
            while left := left - len(chunk):
                # An empty chunk says that the file has shrunk.
                stream.send(chunk := _read(file, left))
                if not chunk:
                    break
        finally:
            os.close(file)

    def put(self, stream: Stream, fields: list[bytes]) -> None:
        base = self._path(fields[0])
        folders = []
        while (message := stream.receive()) is not None:
            record, content = unpack(message)
            kind, mode, size, modified, _, relative = record.split(b" ", 5)
            path = os.path.join(base, relative)
            if kind == b"folder" and os.path.isdir(path) and not os.path.islink(path):
                os.chmod(path, 0o700)
            else:
                remove(path)
                if kind == b"absent":
                    continue
                os.makedirs(path if kind == b"folder" else os.path.dirname(path), exist_ok=True)
            if kind == b"folder":
                folders.append((path, int(mode), int(modified)))
            elif kind == b"link":
                os.symlink(content, path)
                os.utime(path, ns=(int(modified), int(modified)), follow_symlinks=False)
            else:
                _receive_file(stream, path, content, int(size))
                _stamp(path, int(mode), int(modified))
        # Last, since a read-only folder takes no content, and content changes a folder's time.
        for folder in reversed(folders):
            _stamp(*folder)


def _inode(path: bytes) -> bytes:
    try:
        return b"%d" % os.lstat(path).st_ino
    except OSError:
        return b""


def _read(file: int, left: int) -> bytes:
    try:
        return os.read(file, min(left, CHUNK)) if left else b""
    except OSError:
        return b""


def _receive_file(stream: Stream, path: bytes, chunk: bytes, left: int) -> None:
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        write_all(file, chunk)
        while left := left - len(chunk):
            chunk = stream.receive() or b""
            if not chunk:
                raise EOFError(f"{os.fsdecode(path)} was cut short")
            write_all(file, chunk)
    except BaseException:
        os.unlink(path)
        raise
    finally:
        os.close(file)


def _stamp(path: bytes, mode: int, modified: int) -> None:
    os.chmod(path, mode)
    os.utime(path, ns=(modified, modified))
