"""Rewrites our advice for a host that has no IPython, such as marimo: Python in place of each magic."""

from __future__ import annotations

import functools
import json
import re

from accel_widget.session.settings import variable_for

_DEVICE = r"(?:[a-z]+:)?(?:\d+(?:\.\d+)?|none|all|auto)\b"
_OPTION = r" (--force|--on-restart|--or-cpu|--outputs)| (-n|--wait|--min-free) (\w+(?:\.\d\w*)?)"
_COMMAND = re.compile(
    rf"%accel (?P<command>pin|unpin|free|info|doctor)\b(?! --report)"
    rf"(?: (?P<devices>{_DEVICE}(?:,{_DEVICE})*))?(?P<options>(?:{_OPTION})*)"
)
_FUNCTIONS = {"free": "release_memory", "info": "snapshot", "doctor": "diagnose"}


def without_magics(text: str) -> str:
    text = _COMMAND.sub(_call, text).replace("%accel doctor --report", "accel-widget doctor --report")
    text = re.sub(r"%config Accel\.(\w+)(?: = (\w+))?", _setting, text)
    text = re.sub(r"%env (\w+)=(\w+(?:[,.:]\w+)*)", r'os.environ["\1"] = "\2"', text)
    return text.replace("%pip ", "pip ")


@functools.lru_cache(4)  # Each frame asks, and the cards seldom change.
def view_without_magics(view_json: str) -> str:
    """Only the fields that are wholly our own words."""
    view = json.loads(view_json)
    for field in ("magics", "to_copy", "changes"):
        view[field] = list(map(without_magics, view[field]))
    for finding in view["findings"]:
        finding["fix"] = without_magics(finding["fix"])
    return json.dumps(view)


def _call(magic: re.Match[str]) -> str:
    arguments = [f'"{magic["devices"]}"'] if magic["devices"] else []
    for flag, option, value in re.findall(_OPTION, magic["options"]):
        name = (flag or option).lstrip("-").replace("-", "_")
        arguments.append(f"{name}=True" if flag else f"count={value}" if name == "n" else f'{name}="{value}"')
    return f"accel_widget.{_FUNCTIONS.get(magic['command'], magic['command'])}({', '.join(arguments)})"


def _setting(magic: re.Match[str]) -> str:
    name, value = magic.groups()
    return f'os.environ["{variable_for(name)}"]' + (f' = "{value}"' if value else "")
