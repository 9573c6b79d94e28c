"""Keeps of a text from outside only what cannot be secret or name anyone. All else becomes an ellipsis.

What is kept is our own wording, the errors that we know, and a few shapes such as a version's. Our wording is
what stands in our source, so nobody who writes a finding has to mark what came from outside.
"""

from __future__ import annotations

import errno
import functools
import os
import re
from collections.abc import Callable, Collection, Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType

from accel_widget import log
from accel_widget.doctor import errors
from accel_widget.masking import LEFT_OUT
from accel_widget.text.host import the_kernel
from accel_widget.vendors import VENDORS

Span = tuple[int, int]
# Finds the parts of a text that did not come from outside. It also gets the phrases known to be public.
Finder = Callable[[str, Collection[str]], Collection[Span]]

_LONGEST_TEXT, _LONGEST_QUOTE = 2000, 300

_NAMES = "|".join(
    [
        *("all", "none", "true", "false", "cpu", "gpu", "torch", "pytorch", "torchvision", "torchaudio"),
        *("cudnn", "cublas", "nccl", "hip", "[KMGT]i?B"),
        *VENDORS,
        *(vendor.platform for vendor in VENDORS.values() if vendor.platform),
        *(name for vendor in VENDORS.values() for name in (*vendor.torch_types, *vendor.variables)),
        *(word for vendor in VENDORS.values() for word in vendor.software.mask_words),
    ]
)
_LIBRARIES = (
    r"cu(?:da|dart|blas|blasLt|dnn|fft|file|pti|rand|solver|sparse|sparseLt)|nv(?:idia|rtc|JitLink|shmem|tx)"
    r"|nccl|torch|torchaudio|c10|amdhip64|(?:hip|roc)(?:blas|fft|rand|solver|sparse)|MIOpen|rccl|hsa|ze|ur|sycl"
    r"|Synapse|tpu|onnxruntime|stdc\+\+"
)
_LIBRARY_PARTS = r"cuda|cpu|hip|xpu|python|ml|loader|runtime(?:64)?|providers|cnn|ops|graph|nvrtc|nvcc|cupti"
_SHAPES = (
    # A longer number could be a PIN, and several in a row an address.
    r"(?<!\d[:-])\d{1,3}(?![:-]\d)",
    r"\d{1,4}(?:\.\d{1,3}){1,2}(?:\.dev\d{8}|(?:a|b|rc|\.post)\d)?",
    r"(?<===)\d{1,3}(?:\.\d{1,3}){3}",
    r"(?:sm_|compute_|cu|cuda|rocm)\d[\d.]{0,4}[af]?|gfx[0-9a-f]{3,4}|[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d",
    r"(?:[A-Z][A-Za-z]{1,30})?(?:Error|Exception)|SystemExit|Errno|SIG[A-Z]{3,4}",
    r"(?:CU[A-Z]{2,6}|HIP[A-Z]{0,4}|HSA|NVML|UR|ZE)_(?:STATUS|ERROR|RESULT)_[A-Z_]{1,50}",
    r"(?:cuda|hip|nccl|miopen|cublas|cudnn)[A-Z][A-Za-z]{1,40}|_ZNK?(?:3c10|2at|5torch)\w{1,200}",
    rf"lib(?:{_LIBRARIES})(?:[_-](?:{_LIBRARY_PARTS})){{0,2}}(?:\.so(?:\.\d{{1,3}}){{0,3}})?",
    rf"nvidia-(?i:{_LIBRARIES})(?:-(?:{_LIBRARY_PARTS}))?(?:-cu\d\d)?",
    r"jax-cuda\d\d-(?:plugin|pjrt)|cupy-(?:cuda\d\dx|rocm-\d-\d)|shm-size=\d{1,4}g|ACCEL_WIDGET_TIMEOUT",
    r"(?:nvidia|hl|amd|rocm|xpu|npu)-smi|(?<=\d )(?:s|bytes)|\d{1,4}GiB",
    # Last, since the shapes above can start with one of these.
    rf"(?i:{_NAMES})",
)
_PUBLIC = re.compile(rf"(?<![\w.])(?:{'|'.join(_SHAPES)})(?!\w|\.\w)")
_PUBLIC_PLACE = re.compile(
    r"https://(download\.)?pytorch\.org/(get-started/locally/|whl/(xpu|cpu|cu\d{3}|rocm[\d.]{1,5}))"
    r"|/dev/(shm|kfd|dxg|(nvidia|accel|dri|vfio|neuron|davinci|hl)[a-z_-]{0,10}(/(accel|card|renderD)?)?"
    r"[\d*]{0,3})"
    r"|/usr(/(local|lib|lib64|cuda[\d.-]{0,6}|nvidia|compat|stubs|wsl|(x86_64|aarch64)-linux-gnu))+"
    r"(/|/libcu[a-z]{1,10}\.so[.\d]{0,10})?"
)
_IN_A_PACKAGE = re.compile(
    r"/(?:site|dist)-packages(/(?:torch(?:vision|audio|_xla|_npu)?|nvidia|jax(?:lib|_plugins)?|tensorflow|cupy"
    r"|onnxruntime|vllm)(?:/[\w/.+-]*)?)$"
)
# They join words and numbers. Any other sign could be a part of a password.
_JOINERS = "_-.:=+<>%…"
# What is kept or left out as a whole. A version's suffix, and each folder of a list, stand for themselves.
_WORD = re.compile(r"""\d+\.\d+\.\w+(?=[+-])|\w+=(?=/)|(?:(?!:/[^/])[^\s'"`,;()\[\]])+""")
_PACKAGE = Path(__file__).parents[1]
# What the system and its loader say, besides the texts of errno.
_OF_THE_SYSTEM = (
    "cannot open shared object file",
    "undefined symbol",
    "file too short",
    "cannot import name",
    "has no attribute",
    "No module named",
)
_PHRASE_OR_VARIABLE = r" |^[A-Z]+_[A-Z_]+$"
# A finding quotes after a colon, in brackets or in quotation marks.
_CLAUSE = re.compile(r"""(?:[^'"():]|:(?=\S)|(?<=\w)'(?=\w))+""")


def quote(text: str, phrases: Collection[str] = ()) -> str:
    """The start of an error's text. `phrases` are further words that are known to be public."""
    kept = redact(text, in_quote, phrases)
    if len(kept) <= _LONGEST_QUOTE:
        return kept
    return f"{kept[:_LONGEST_QUOTE].rpartition(' ')[0]} {LEFT_OUT}"


def redact(text: str, find_ours: Finder, published: Collection[str]) -> str:
    if len(text) > _LONGEST_TEXT:
        text = f"{text[:_LONGEST_TEXT].rpartition(' ')[0]} {LEFT_OUT}"
    ours = find_ours(text, published)
    spans = [*ours, *(match.span() for match in _PUBLIC.finditer(text))]
    public = {at for start, end in spans for at in range(start, end)}

    def shown(match: re.Match[str]) -> str:
        word = match[0].rstrip(".:")
        start = match.start()
        end = match.start() + len(word)
        ending = match[0][len(word) :]
        if "/" in word or "\\" in word or "@" in word:
            if _is_within((start, end), ours) or _PUBLIC_PLACE.fullmatch(word):
                return match[0]
            inside = _IN_A_PACKAGE.search(word)
            return LEFT_OUT + (inside[1] if inside else "") + ending
        if all(at in public or text[at] in _JOINERS for at in range(start, end)):
            return match[0]
        return LEFT_OUT + ending

    return re.sub(rf"{LEFT_OUT}(?: {LEFT_OUT}(?!/))+", LEFT_OUT, _WORD.sub(shown, text))


def in_message(text: str, published: Collection[str]) -> list[Span]:
    """A message can quote whole sentences, so a single word is ours only in a clause that is wholly ours.

    `published` is what the report shows anyway, such as versions and the devices' names.
    """
    # Two of our words can also make up the name of a file.
    dotted = [match.span() for match in re.finditer(r"[\w-]+\.[a-z][\w.]*", text)]
    written = [span for span in _find(text, _literals()) if span in dotted or not _is_within(span, dotted)]
    written = [span for span in written if re.search(r"[^\W\d]", text[slice(*span)])]
    quotable = in_quote(text, published)
    shapes = [match.span() for pattern in (_PUBLIC, _PUBLIC_PLACE) for match in pattern.finditer(text)]
    covered = {at for start, end in (*quotable, *written, *shapes) for at in range(start, end)}
    clauses = [
        clause.span()
        for clause in _CLAUSE.finditer(text)
        if len(clause[0].split()) > 1
        and all(at in covered or not text[at].isalpha() for at in range(*clause.span()))
    ]
    return [*quotable, *(span for span in written if _is_within(span, clauses))]


def in_quote(text: str, published: Collection[str]) -> list[Span]:
    """A single word could be a password, so it takes two that also follow each other in our source."""
    phrases = [
        span for span in _find(text, _literals()) if re.search(_PHRASE_OR_VARIABLE, text[slice(*span)])
    ]
    pairs = [pair for pair in _pairs(text) if text[slice(*pair)] in _own_pairs()]
    return [*_find(text, published), *phrases, *pairs, *_in_known_errors(text)]


def in_fix(text: str, published: Collection[str]) -> list[Span]:
    """A fix quotes no error, and its commands are put together from single words."""
    return [*in_quote(text, published), *_find(text, _literals())]


def in_value(text: str, published: Collection[str]) -> list[Span]:
    return list(_find(text, published))


def _in_known_errors(text: str) -> Iterator[Span]:
    """The words by which an error is recognised, and not those that a wildcard passes over."""
    for row, _ in errors.recognised(text):
        own = set(re.findall(r"[A-Za-z]+", re.sub(r"\\[a-zA-Z]", " ", row.pattern)))
        for match in re.finditer(row.pattern, text):
            for word in re.compile(r"[A-Za-z]+").finditer(text, *match.span()):
                if word[0] in own:
                    yield word.span()


def _is_within(span: Span, spans: Collection[Span]) -> bool:
    return any(start <= span[0] and span[1] <= end for start, end in spans)


def _find(text: str, phrases: Collection[str]) -> Iterator[Span]:
    """Where each stands, other than as a part of a longer word."""
    for phrase in phrases:
        if phrase and phrase in text:
            pattern = re.escape(phrase)
            if phrase[0].isalnum():
                pattern = rf"(?<![A-Za-z0-9]){pattern}"
            if phrase[-1].isalnum():
                pattern = rf"{pattern}(?![A-Za-z0-9])"
            yield from (match.span() for match in re.finditer(pattern, text))


def _pairs(text: str) -> Iterator[Span]:
    return (match.span(1) for match in re.finditer(r"(?<![\w-])(?=([\w-]+ [\w-]+))", text))


@functools.cache
def _own_pairs() -> frozenset[str]:
    return frozenset(text[start:end] for text in _literals() for start, end in _pairs(text))


@functools.cache
def _literals() -> frozenset[str]:
    """From the files, since a probe's modules are never imported here."""
    texts = {*_OF_THE_SYSTEM, *_across_blanks(), *map(os.strerror, errno.errorcode)}
    for file in _PACKAGE.rglob("*.py"):
        if not file.name.startswith(("demo", "simulation")):  # They make up users and notebooks.
            with log.suppress(OSError, ImportError, SyntaxError):
                texts.update(_strings(SourceFileLoader(file.stem, str(file)).get_code(file.stem)))
    return frozenset(part.strip() for text in texts for part in re.split(r"\n|\{[^{}]*\}", text))


def _across_blanks() -> list[str]:
    """Phrases of ours that the source has only in parts."""
    return [f"{verb} {the_kernel()}" for verb in ("Restart", "restart")]


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, (CodeType, tuple, frozenset)):
        for item in value.co_consts if isinstance(value, CodeType) else value:
            yield from _strings(item)
