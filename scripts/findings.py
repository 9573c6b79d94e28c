#!/usr/bin/env python3
"""Writes docs/findings.md from the codes in the source."""

import ast
import re
from collections import defaultdict
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
SOURCE = CHECKOUT / "src/accel_widget"
PAGE = CHECKOUT / "docs/findings.md"
VENDORS = [file.parent.name for file in SOURCE.glob("vendors/*/__init__.py")]
# A code that reaches its Finding by way of a variable.
LOOSE_CODE = re.compile(rf"(mask|cluster|{'|'.join(VENDORS)})\.\w+-[\w-]+")
INTRODUCTION = """# Findings

<!-- scripts/findings.py writes this page. -->

A finding says its own cause and fix. Its code, such as `torch.cpu-build`, does not change, so scripts can
rely on it. `VENDOR` stands for any vendor's name.

An `error` means that a device or a framework cannot be used. With a `warning`, it works only in part.
`info` is no fault. Every snapshot has most of those about drivers, masks and the build of torch or JAX, and
[the doctor](troubleshooting.md) adds more. `cluster` codes are only in a node's snapshot, and a few others
only under the cell that failed.

| Before the dot | After it |
|---|---|
"""


def spellings(node: ast.expr) -> set[str]:
    match node:
        case ast.Constant(str(code)):
            return {code}
        case ast.JoinedStr([ast.FormattedValue(), ast.Constant(str(rest))]):
            return {f"VENDOR{rest}"}
        case ast.IfExp(_, first, second):
            return spellings(first) | spellings(second)
    return set()


def codes() -> set[str]:
    found: set[str] = set()
    for file in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            match node:
                case ast.Call(ast.Name("Finding" | "as_error" | "as_warning" | "as_info"), [code, *_]):
                    found |= spellings(code)
                case ast.Call(ast.Name("Cause"), [kind, *_]):
                    found |= {f"VENDOR.{spelling}" for spelling in spellings(kind)}
                case ast.Constant(str(text)) if LOOSE_CODE.fullmatch(text):
                    found.add(text)
    return found


def page() -> str:
    endings = defaultdict(list)
    for code in sorted(codes()):
        subject, _, ending = code.partition(".")
        endings[subject].append(f"`{ending}`")
    return INTRODUCTION + "".join(
        f"| `{subject}` | {', '.join(found)} |\n" for subject, found in endings.items()
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
