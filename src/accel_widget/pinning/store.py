"""Where one user's kernels and jobs on one host keep their records, and how those are read and written."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import stat
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from accel_widget import interrupts, log, system
from accel_widget.pinning import identity
from accel_widget.pinning.record import KernelRecord, NewerRecordError, decode, encode
from accel_widget.system import processes
from accel_widget.text.host import by_host


class Folders(NamedTuple):
    # The same for all of the user's processes. A record goes to the first that takes it.
    common: tuple[Path, ...]
    # Where earlier releases wrote, under TMPDIR. Nothing new goes there, since TMPDIR differs between shells.
    earlier: Path | None = None

    @property
    def in_use(self) -> list[Path]:
        """All are read, because a folder that failed one process may have served the next."""
        folders = dict.fromkeys((*self.common, self.earlier))
        return [folder for folder in folders if folder is not None and is_private(folder)]


def folders_for(launch: Mapping[str, str]) -> Folders:
    """Each name has the host in it, since hosts can share a home."""
    host = re.sub(r"[^\w.-]", "_", platform.node())
    if sys.platform == "win32":
        name = f"accel-widget-{host}"
        return Folders((Path.home() / f".{name}",), Path(launch.get("TEMP", "."), name).absolute())
    name = f"accel-widget-{os.getuid()}-{host}"
    # /tmp is local and quick. In the home, no other user can take the name. /dev/shm needs no disk.
    common = [system.path("/tmp") / name]
    if home := _home(launch):
        common.append(home / f".{name}")
    common.append(system.path("/dev/shm") / name)
    temporary = launch.get("TMPDIR", "")
    if os.path.isabs(temporary):
        return Folders(tuple(common), Path(temporary, name))
    return Folders(tuple(common))


def _home(launch: Mapping[str, str]) -> Path | None:
    """The account's, since a job may be given a HOME of its own. A container's user may have no account."""
    import pwd

    with log.suppress(KeyError, OSError):
        home = system.path(pwd.getpwuid(os.getuid()).pw_dir)
        if home.stat().st_uid == os.getuid():
            return home
    if os.path.isabs(launch.get("HOME", "")):
        return Path(launch["HOME"])
    return None


def is_private(folder: Path) -> bool:
    if not os.path.lexists(folder):  # The usual case, which would fill the log.
        return False
    try:
        facts = folder.lstat()
    except OSError:
        log.swallowed()
        return False
    if sys.platform == "win32":
        return True
    return stat.S_ISDIR(facts.st_mode) and facts.st_uid == os.getuid() and not facts.st_mode & 0o022


def make_private(folder: Path) -> None:
    """Raises OSError."""
    folder.mkdir(0o700, exist_ok=True)
    if not is_private(folder):
        raise PermissionError(0, "it is not this user's alone")


_LOCK_WAIT = 5.0
_LARGEST = 2**20
# A kernel that seems to have ended may start again, so what it remembers is kept in this folder for a while.
_ENDED = "ended"
_KEPT_FOR = 30 * 86400
_ANOTHER = by_host(notebook="Another kernel", script="Another process", run="Another job")
_UNKEPT = by_host(
    notebook=f"{_ANOTHER} may choose the same device, and a saved pin may not outlast a restart.",
    script=f"{_ANOTHER} may choose the same device.",
)


class LockHeldError(Exception):
    """Another process has kept the lock for too long, as one that is suspended does."""


class Store:
    """Its faults never stop a pin: each becomes a warning. Without folders, it keeps nothing."""

    def __init__(self, folders: Folders | None, *, forked: bool = False) -> None:
        self._folders = folders or Folders(())
        self._forked = forked
        pid = os.getpid()
        self._own = KernelRecord(pid, processes.birth(pid), pid_space=processes.pid_space())
        # The name of this kernel's file, once it has been opened, and where it was last written.
        self._name: str | None = None
        self._file: Path | None = None
        # Why the lock could not be taken, or the record written, at the last try.
        self._lock_failure: str | None = None
        self._write_failure: str | None = None
        self._warnings: list[str] = []
        self._locks: list[FileLock] = []
        self._key: str | None = None
        self._passing_name = f"process-{pid}-{self._own.birth}.json"
        self._cache: dict[Path, tuple[object, KernelRecord | ValueError]] = {}

    @property
    def failure(self) -> str | None:
        """Why the last claim may not keep others off its devices."""
        return self._write_failure or self._lock_failure

    @property
    def is_lasting(self) -> bool:
        """Whether this kernel will find its record again after a restart."""
        if self._key is None and self._folders.common and not self._forked:
            self._key = identity.kernel_key()
        return self._key is not None

    def claim_for(self, command: str) -> None:
        """This process is about to become a command, which keeps its PID and its birth, and so its claim.

        The command may pin too, or be another `run`. Its records must not replace this one.
        """
        self._own = self._own._replace(command=command)
        self._passing_name = f"run-{os.getpid()}-{time.monotonic_ns()}.json"

    def take_warnings(self) -> tuple[str, ...]:
        found, self._warnings = self._warnings, []
        return tuple(dict.fromkeys(found))

    @property
    def own(self) -> KernelRecord:
        """What this kernel last wrote or read."""
        return self._own

    def open(self) -> KernelRecord:
        """Take up what an earlier process of this kernel remembered. Only the first call reads."""
        if (name := self._own_name()) != self._name:
            if self._file is not None:
                with log.suppress(OSError):
                    self._file.unlink()
            self._name = name
            if self.is_lasting and (copies := self._own_files()):
                self._take_over(max(copies, key=_written_at))
        return self._own

    def _own_files(self) -> list[Path]:
        files = [folder / self._own_name() for folder in self._folders.in_use]
        return [file for file in (*files, *map(_ended, files)) if os.path.lexists(file)]

    def _take_over(self, file: Path) -> None:
        if isinstance(found := self._read(file), ValueError):
            self._set_aside(file, found)
        elif found:
            self._own = self._own._replace(
                last_choice=found.last_choice, saved=found.saved, rooms=found.rooms
            )
            if found.launcher and found.lasting_claims:
                # Under this process's PID, so that its own scripts and workers know the claims for theirs.
                self.write(self._own._replace(lasting_claims=found.lasting_claims, restarted=True))

    def put_back(self) -> None:
        """Write the record again if it has been deleted, as by a cleaner of /tmp."""
        if self._file is not None and not os.path.exists(self._file):
            self.write(self._own)

    def write(self, record: KernelRecord) -> bool:
        self.open()
        launcher = identity.launcher() if self.is_lasting else None
        self._own = record._replace(notebook=identity.notebook_name(), launcher=launcher)
        self._file, errors = None, {}
        for folder in self._folders.common:
            try:
                make_private(folder)
                _replace(folder / self._own_name(), encode(self._own))
            except OSError as error:
                log.swallowed()
                errors[folder] = error
            else:
                self._file, errors = folder / self._own_name(), {}
                break
        for file in self._own_files():
            if file != self._file:
                self._remove_older(file)
        self._write_failure = _failure(errors)
        if self._write_failure:
            self._own = self._own._replace(saved=())
            self._warnings.append(f"{self._write_failure} {_UNKEPT}")
        return self._file is not None

    def _remove_older(self, file: Path) -> None:
        """It must not bring back a pin that has since been replaced."""
        with log.suppress(OSError):
            file.unlink()
        with log.suppress(OSError):
            os.truncate(file, 0)
        with log.suppress(OSError):
            if file.stat().st_size and self._file is None:
                self._warnings.append(f"A restart may bring back an older pin. Remove {file}.")

    def others(self) -> list[KernelRecord]:
        """The records of the user's other kernels that claim something. Safe in the reader thread."""
        records = [
            record if _is_running(record) else record._replace(claims=(), restarted=True)
            for _, record in self._other_records()
            if not _has_ended(record)
        ]
        claiming = [record for record in records if record.claims or record.lasting_claims]
        # A notebook pins for the scripts that it launches, too.
        family = {os.getpid(), *processes.ancestors(os.getpid())} if claiming else ()
        return [record for record in claiming if record.pid not in family]

    def last_changes(self) -> list[int]:
        """When a record was last written or removed, in each folder. It costs far less than `others`."""
        times = []
        for folder in self._folders.common:
            if os.access(folder, os.F_OK):
                with log.suppress(OSError):
                    times.append(os.stat(folder).st_mtime_ns)
        return times

    def put_away_ended(self) -> None:
        """So that the record of a kernel that has ended costs no further looks."""
        records = self._other_records()
        for file, record in records:
            if not _has_ended(record):
                continue
            if record.pid_space in (None, self._own.pid_space):
                _put_away(file, record)
            else:  # It may well be running, in a container whose processes cannot be seen from here.
                _remove_if_old(file)
        self._cache = {file: cached for file, _ in records if (cached := self._cache.get(file))}

    def _other_records(self) -> list[tuple[Path, KernelRecord]]:
        own_name = self._own_name()
        files = [file for file in self._files() if file.suffix == ".json" and file.name != own_name]
        return [(file, found) for file in files if isinstance(found := self._read(file), KernelRecord)]

    def tidy(self) -> None:
        """Set damaged records aside, and remove what no kernel will ask for again."""
        self.put_away_ended()
        for file in self._files():
            found = self._read(file) if file.suffix == ".json" else None
            if isinstance(found, ValueError) and not isinstance(found, NewerRecordError):
                self._set_aside(file, found)
            elif found is None and file.name not in ("lock", _ENDED):
                _remove_if_old(file)
        for file in self._files(_ENDED):
            _remove_if_old(file)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep the user's other kernels from choosing. Raises LockHeldError."""
        errors = {}
        try:
            # Another kernel may have had to use a later folder, so each one that exists is locked too.
            for folder in self._folders.common:
                try:
                    if not self._locks or is_private(folder):
                        self._lock(folder)
                except OSError as error:
                    log.swallowed()
                    errors[folder] = error
            self._lock_failure = None
            if errors and not self._locks:
                self._lock_failure = _failure(errors)
                self._warnings.append(f"{self._lock_failure} {_UNKEPT}")
            yield
        finally:
            while self._locks:
                self._locks.pop().release()

    def _lock(self, folder: Path) -> None:
        make_private(folder)
        lock = FileLock(folder / "lock")
        self._locks.append(lock)
        try:
            is_taken = lock.acquire(_LOCK_WAIT)
        except OSError:  # Some network file systems have no locks.
            self._locks.pop().close()
            raise
        if not is_taken:
            raise LockHeldError(
                f"{_ANOTHER} has been choosing a device for {_LOCK_WAIT:g} s, and may be suspended. "
                f"It holds {folder / 'lock'}. Resume or end it, or name the devices."
            )

    def abandon(self) -> None:
        """In a forked process, which would keep the lock if its parent died holding it."""
        for lock in self._locks:
            lock.close()

    def _own_name(self) -> str:
        return f"kernel-{self._key}.json" if self.is_lasting else self._passing_name

    def _files(self, below: str = "") -> list[Path]:
        return [file for folder in self._folders.in_use for file in system.entries(folder / below)]

    def _read(self, file: Path) -> KernelRecord | ValueError | None:
        try:
            facts = file.stat()
            version = (facts.st_ino, facts.st_mtime_ns, facts.st_size)
            if (cached := self._cache.get(file)) and cached[0] == version:
                return cached[1]
            is_plain = stat.S_ISREG(facts.st_mode) and facts.st_size < _LARGEST
            found: KernelRecord | ValueError = decode(
                file.read_bytes().decode(errors="replace") if is_plain else ""
            )
        except FileNotFoundError:
            log.swallowed()
            return None
        except OSError as error:
            log.swallowed()
            return ValueError(error.strerror)
        except ValueError as error:
            log.swallowed()
            found = error
        self._cache[file] = version, found
        return found

    def _set_aside(self, file: Path, error: ValueError) -> None:
        self._warnings.append(f"The record {file} is ignored, with any pin saved in it: {error}.")
        with log.suppress(OSError):
            file.replace(file.with_suffix(".unread"))


def _replace(file: Path, text: str) -> None:
    draft = file.with_suffix(f".{os.getpid()}.draft")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as opened:
            opened.write(text)
        draft.replace(file)
    except OSError:
        draft.unlink(missing_ok=True)
        raise


def _failure(errors: Mapping[Path, OSError]) -> str | None:
    if not errors:
        return None
    tried = "; ".join(f"{folder} ({error.strerror})" for folder, error in errors.items())
    return f"Claims cannot be kept, because none of these folders can be used: {tried}."


def _written_at(file: Path) -> float:
    with log.suppress(OSError):
        return file.lstat().st_mtime
    return 0


def _is_running(record: KernelRecord) -> bool:
    return record.birth is not None and processes.birth(record.pid) == record.birth


def _has_ended(record: KernelRecord) -> bool:
    """A kernel that is being restarted has not."""
    return not _is_running(record) and not (record.launcher and record.launcher.has_kernel())


def _ended(file: Path) -> Path:
    return file.parent / _ENDED / file.name


def _put_away(file: Path, record: KernelRecord) -> None:
    with log.suppress(OSError):  # Another kernel may be doing the same.
        if file.name.startswith("kernel-") and (record.saved or record.last_choice):
            _ended(file).parent.mkdir(0o700, exist_ok=True)
            file.replace(_ended(file))
        else:
            file.unlink()


def _remove_if_old(file: Path) -> None:
    with log.suppress(OSError):
        if time.time() - file.stat().st_mtime > _KEPT_FOR:
            file.unlink()


if sys.platform == "win32":
    import msvcrt
else:
    import fcntl


class FileLock:
    """A lock between processes, which the system lets go for one that dies."""

    def __init__(self, path: Path) -> None:
        self._file = open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "rb", buffering=0)  # noqa: SIM115
        self._path = path

    def acquire(self, patience: float) -> bool:
        """False if one holder keeps it for `patience` seconds. A long queue that moves is waited out."""
        last_taken, deadline = None, 0.0
        while not self._try():
            if (taken := os.fstat(self._file.fileno()).st_mtime_ns) != last_taken:
                last_taken, deadline = taken, time.monotonic() + patience
            elif time.monotonic() >= deadline:
                return False
            time.sleep(0.02)
            interrupts.check()
        os.utime(self._path)
        return True

    def _try(self) -> bool:
        with log.suppress(BlockingIOError, PermissionError):
            if sys.platform == "win32":
                msvcrt.locking(self._file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return False

    def release(self) -> None:
        # Closing is not enough if another thread has forked meanwhile.
        if sys.platform != "win32" and not self._file.closed:
            with log.suppress(OSError):
                fcntl.flock(self._file, fcntl.LOCK_UN)
        self.close()

    def close(self) -> None:
        self._file.close()
