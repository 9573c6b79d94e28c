"""Keeps of a text from outside only what cannot be secret or name anyone. All else becomes an ellipsis.

What is kept is the errors that we know, and a few shapes such as a version's. In our own sentences, text from
outside has the marks of text/outside.py.
"""

from __future__ import annotations

import errno
import functools
import os
import re
from collections.abc import Collection, Iterator

from accel_widget.doctor import errors
from accel_widget.masking import LEFT_OUT
from accel_widget.text.outside import rewritten, unmarked
from accel_widget.vendors import VENDORS

Span = tuple[int, int]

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
# In our own words, a user's path, an address and what a builder has added to a version count as marked.
_IN_A_WORD = r"""[^\s'"`,;()\[\]=]"""
_USERS_PATH = r"~|/(?!dev\b|proc\b|sys\b|usr\b)"
_VERSION_SUFFIX = r"\d\+|\d\.\d+(?:[-_~]|\.?[A-Za-z])"
_RISKY_WORD = re.compile(
    rf"(?<!{_IN_A_WORD})(?:{_USERS_PATH}|{_IN_A_WORD}*?(?:[\\@]|{_VERSION_SUFFIX})){_IN_A_WORD}*"
)
# What errors commonly say, besides the texts of errno.
_COMMON_PHRASES = (
    "cannot open shared object file",
    "undefined symbol",
    "file too short",
    "cannot import name",
    "has no attribute",
    "No module named",
    "cannot load",
    "cannot find",
    "failed with error",
    "was built with",
    "but loads",
    *map(os.strerror, errno.errorcode),
)


def public(sentence: str, published: Collection[str] = ()) -> str:
    """One of our own sentences or commands. `published` are further words that are known to be public."""

    def redacted(text: str) -> str:
        return redact(text, published)

    def ours(words: str) -> str:
        return _RISKY_WORD.sub(lambda word: redacted(word[0]), words)

    return rewritten(sentence, ours, redacted)


def quote(text: str, published: Collection[str] = ()) -> str:
    """The start of an error's text."""
    kept = redact(unmarked(text), published)
    if len(kept) <= _LONGEST_QUOTE:
        return kept
    return f"{kept[:_LONGEST_QUOTE].rpartition(' ')[0]} {LEFT_OUT}"


def redact(text: str, published: Collection[str]) -> str:
    """A text that is wholly from outside."""
    if len(text) > _LONGEST_TEXT:
        text = f"{text[:_LONGEST_TEXT].rpartition(' ')[0]} {LEFT_OUT}"
    phrases = [*_find(text, published), *_find(text, _COMMON_PHRASES), *_in_known_errors(text)]
    spans = [*phrases, *(match.span() for match in _PUBLIC.finditer(text))]
    kept = {at for start, end in spans for at in range(start, end)}

    def shown(match: re.Match[str]) -> str:
        word = match[0].rstrip(".:")
        start = match.start()
        end = match.start() + len(word)
        ending = match[0][len(word) :]
        if "/" in word or "\\" in word or "@" in word:
            is_in_a_phrase = any(first <= start and end <= last for first, last in phrases)
            if is_in_a_phrase or _PUBLIC_PLACE.fullmatch(word):
                return match[0]
            inside = _IN_A_PACKAGE.search(word)
            return LEFT_OUT + (inside[1] if inside else "") + ending
        if all(at in kept or text[at] in _JOINERS for at in range(start, end)):
            return match[0]
        return LEFT_OUT + ending

    return re.sub(rf"{LEFT_OUT}(?: {LEFT_OUT}(?!/))+", LEFT_OUT, _WORD.sub(shown, text))


def _in_known_errors(text: str) -> Iterator[Span]:
    """The words by which an error is recognised, and not those that a wildcard passes over."""
    for row, _ in errors.recognised(text):
        own = set(re.findall(r"[A-Za-z]+", _without_escapes(row.pattern)))
        for match in re.finditer(row.pattern, text):
            for word in re.compile(r"[A-Za-z]+").finditer(text, *match.span()):
                if word[0] in own:
                    yield word.span()
    # A single word could be a password, so elsewhere it takes two that follow each other in a known error.
    yield from (pair for pair in _pairs(text) if text[slice(*pair)] in _known_pairs())


def _without_escapes(pattern: str) -> str:
    return re.sub(r"\\[a-zA-Z]", " ", pattern)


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
def _known_pairs() -> frozenset[str]:
    patterns = [_without_escapes(row.pattern) for row, _ in errors.table()]
    return frozenset(pattern[start:end] for pattern in patterns for start, end in _pairs(pattern))
