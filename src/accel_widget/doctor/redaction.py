"""Takes what identifies a person or a machine out of a text. In doubt, it takes too much."""

from __future__ import annotations

import getpass
import os
import re
from collections.abc import Iterable, Iterator, Mapping

import psutil

from accel_widget import log
from accel_widget.model import Snapshot, printable
from accel_widget.vendors import VENDORS

_USER_VARIABLES = ("USER", "LOGNAME", "USERNAME", "SUDO_USER", "JUPYTERHUB_USER", "NB_USER", "SLURM_JOB_USER")
_HOST_VARIABLES = ("HOSTNAME", "COMPUTERNAME", "SLURMD_NODENAME")
# A mask's entry is plain when it holds nothing but small numbers and the vendors' own words.
_MASK_WORDS = "|".join(
    [
        *("all", "none", "true", "false", "cpu", "gpu"),
        *(vendor.platform for vendor in VENDORS.values() if vendor.platform),
        *(word for vendor in VENDORS.values() for word in vendor.software.mask_words),
    ]
)
_PLAIN_ENTRY = re.compile(rf"(?:(?:{_MASK_WORDS}|[0-9]{{1,3}})(?![A-Za-z0-9])|[ .:*!+-])*", re.I)
_PLAIN_PROGRAM = re.compile(r"(python|ipython|ipykernel|jupyter)[\w.-]*", re.I)
# A user may be named after the vendor. That names nobody, and a gap in its place would give it away.
_OUR_WORDS = {*VENDORS, "gpu", "cuda", "torch", "jax", "ubuntu"}
_LONGEST_WORD, _LONGEST_TEXT = 400, 2000

_PUBLIC_ADDRESS = re.compile(r"https://(download\.)?pytorch\.org/(get-started/locally/|whl/(xpu|cu[0-9]{3}))")
_SYSTEM_PATH = re.compile(
    r"/(dev|sys|proc)/(?!shm/)[\w/*.:-]*|/usr/(local/)?(lib|lib64|cuda[\d.-]*)/[\w/.+-]*\.so[.0-9]*"
)
# Outside quotes, a path with spaces runs on to the last nearby word that has a separator in it.
_PATH = re.compile(
    r"""(?<=['"])(?:/|~|[A-Za-z]:\\)[^'"]*(?=['"])"""
    r"""|(?<!\w)(?:~\w*[/\\]|\.{0,2}/(?=[^\s/])|[A-Za-z]:[\\/]|\\\\)[^\s'",;()]*"""
    r"""(?:(?: [^\s'",;()/\\:]+){0,2} [^\s'",;()/\\]+[/\\][^\s'",;()]*)*"""
    r"""|(?<![\w.-])[\w.-]+(?:[/\\]+[\w.-]+)+(?:[/\\][\w.-]+|\.\w+)"""
)
# Nothing marks a command's end, so it runs to the end of the text.
_COMMAND = re.compile(
    r"""(?:Command ['"\[]|[^\s'"(]*(?<![\w-])(?:python[0-9.]*|torchrun|deepspeed|mpirun|srun|bash) +[^\s,.]"""
    r"""|accelerate launch|[^\s'"(]+\.(?:py|sh) +[^\s(]|(?:^|(?<=['":(]))[^'":(]*\s--[A-Za-z]).*"""
)
_PATTERNS = (
    (r"""(?<=['"])[^'"]+\.ipynb|[^\s'"(=]+\.ipynb""", "[notebook]"),
    (r"[\w.+-]+@[\w.-]+|(?<![\w.])(?:10|127|169|172|192)(?:\.[0-9]{1,3}){3}\b", "[address]"),
    # Any other four numbers can be a version, unless a port follows or a word leads up to them.
    (r"(?<![\w.])[0-9]{1,3}(?:\.[0-9]{1,3}){3}(?=:[0-9])", "[address]"),
    (r"(?:(?<=to )|(?<=host )|(?<=at ))[0-9]{1,3}(?:\.[0-9]{1,3}){3}\b", "[address]"),
    # IPv6 and hardware addresses. A PCI address has only two colons, and none doubled.
    (r"(?i)(?<![\w:])(?:[0-9a-f]{1,4}:){4,7}[0-9a-f]{1,4}\b", "[address]"),
    (r"(?i)(?<![\w:])(?:[0-9a-f]{1,4}:){1,6}(?::[0-9a-f]{1,4}){1,6}\b", "[address]"),
    (r"(?i)\b(?:GPU|MIG)-(?:GPU-)?[0-9a-f][0-9a-f-]*\b", "[uuid]"),
    (r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b(?:0x)?[0-9a-f]{12,}\b", "[uuid]"),
    (r"(?i)\b(?:serial(?:[ _-]?(?:number|no))?|s/n|sn)\b\W{0,8}[\w-]+", "[serial]"),
    # Serial numbers with no label, and some UUIDs: long runs of capitals and digits.
    (r"(?<![\w.+-])(?=(?:[A-Z-]*[0-9]){4})[A-Z0-9][A-Z0-9-]{8,}(?![\w-])", "[serial]"),
)
# Private characters, which stand for what has been dealt with so that no later rule alters it.
_FIRST_MARK, _MARK = 0xF0000, "[\U000f0000-\U0010ffff]"


def secrets(snapshot: Snapshot, environ: Mapping[str, str], masks: Iterable[str]) -> dict[str, str]:
    """The texts that are known to identify, each with the word that stands in for it."""
    holders = [holder for device in snapshot.devices for holder in device.holders or ()]
    home, session = os.path.expanduser("~"), environ.get("JPY_SESSION_NAME", "")
    users = [*map(environ.get, _USER_VARIABLES), os.path.basename(home), *(h.user for h in holders)]
    folders = [home, os.path.dirname(session)]
    with log.suppress(Exception):  # A container's user may have no entry.
        users.append(getpass.getuser())
    with log.suppress(OSError):
        folders.append(os.getcwd())
    hosts = list(filter(None, (snapshot.host, *map(environ.get, _HOST_VARIABLES))))
    books = [os.path.basename(name) for name in (session, *(h.notebook for h in holders)) if name]
    uuids = [device.uuid for device in snapshot.devices if device.uuid]
    kinds: dict[str, Iterable[str | None]] = {
        "[value]": [entry for mask in masks for entry in _odd_entries(mask)],
        "[path]": [folder for folder in folders if len(folder) > 1],
        "[command]": [
            *(h.name for h in holders if not _PLAIN_PROGRAM.fullmatch(h.name or "")),
            *_command_lines({os.getpid(), *(h.pid for h in holders)}),
        ],
        "[notebook]": [*books, *(book.removesuffix(".ipynb") for book in books)],
        "[uuid]": [*uuids, *(uuid.partition("GPU-")[2] for uuid in uuids)],
        "[host]": [*hosts, *(host.partition(".")[0] for host in hosts)],
        "[user]": users,
    }
    return {
        # Findings quote with repr, or disarm what cannot be printed.
        spelling: word
        for word, texts in kinds.items()
        for text in texts
        if text and text.lower() not in _OUR_WORDS
        for spelling in (text, repr(text)[1:-1], printable(text))
    }


def _odd_entries(mask: str) -> Iterator[str]:
    for entry in re.split("[,;]", mask[: 2 * _LONGEST_TEXT]):
        if not _PLAIN_ENTRY.fullmatch(entry):
            yield entry.strip()
            yield from re.findall(r"\w{4,}", entry)  # A finding may quote only a part.


def _command_lines(pids: Iterable[int]) -> Iterator[str]:
    for pid in pids:
        with log.suppress(psutil.Error, OSError, ValueError):
            words = psutil.Process(pid).cmdline()
            yield from (" ".join(words[start:]) for start in (0, 1) if len(words) > start + 1)


def redact(text: str, known: Mapping[str, str], *, keep_commands: bool = False) -> str:
    """`keep_commands` is for a fix, whose commands are our own."""
    aside: list[str] = []

    def mark(word: str) -> str:
        aside.append(word)
        return chr(_FIRST_MARK + len(aside) - 1)

    def by_name(text: str, names: Iterable[str]) -> str:
        for name in sorted(names, key=len, reverse=True):
            if name.lower() in text.lower():
                # A short name is also a part of ordinary words.
                edges = ("", "") if len(name) >= 6 else ("(?<![A-Za-z0-9])", "(?![A-Za-z0-9])")
                text = re.sub(re.escape(name).join(edges), mark(known[name]), text, flags=re.I)
        return text

    def address(match: re.Match[str]) -> str:
        return mark(match[0] if _PUBLIC_ADDRESS.fullmatch(match[0]) else "[address]")

    def path(match: re.Match[str]) -> str:
        body = match[0].rstrip(".:")
        return mark(restored(by_name(_telling_part(body), known))) + match[0][len(body) :]

    def restored(text: str) -> str:
        return re.sub(_MARK, lambda match: aside[ord(match[0]) - _FIRST_MARK], text)

    # A pattern would cut a name with a space or a quote in two, and leave a half.
    text = by_name(re.sub(_MARK, "?", text), (name for name in known if re.search(r"""[\s'",;()]""", name)))
    text = re.sub(rf"\S{{{_LONGEST_WORD},}}", mark("[value]"), text)
    if len(text) > _LONGEST_TEXT:
        text = f"{text[:_LONGEST_TEXT].rpartition(' ')[0]} …"
    text = text if keep_commands else _COMMAND.sub(mark("[command]"), text)
    text = _PATH.sub(path, re.sub(r"""\b[a-z]+://[^\s'")]+""", address, text))
    for pattern, word in _PATTERNS:
        text = re.sub(pattern, mark(word), text)
    return restored(by_name(text, known))


def _telling_part(path: str) -> str:
    """A device node or a system's library says nothing of its user, and neither does a path in a package."""
    if _SYSTEM_PATH.fullmatch(path):
        return path
    inside = re.search(r"-packages([/\\][\w/\\.+-]+)$", path)
    return f"[path]{inside[1] if inside else ''}"
