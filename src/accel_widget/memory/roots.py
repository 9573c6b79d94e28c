"""Where a notebook keeps objects alive: its variables, IPython's cached results and its failures."""

from __future__ import annotations

import gc
import keyword
import re
import sys
import threading
import traceback
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

from accel_widget.frameworks.objects import attributes, class_attribute, class_name, loaded_class

# "elsewhere" is a holder that neither `del` nor a release can remove.
Origin = Literal["variable", "output", "traceback", "elsewhere"]

_LAST_ERROR = ("last_exc", "last_value", "last_traceback", "last_type")
EARLIER_FAILURES = "Earlier failures"
_RECENT = ("_", "__", "___")
_HISTORY = ("In", "Out", "_ih", "_oh", "_dh")


@dataclass(frozen=True, eq=False, slots=True)
class Root:
    name: str
    origin: Origin
    value: Any


def everything(shell: Any, *, with_failures: bool) -> Iterator[Root]:
    failed = failures(shell) if with_failures else []
    return chain(failed, _variables(shell), outputs(shell), _classes_and_threads(shell))


def _variables(shell: Any) -> Iterator[Root]:
    """Without IPython, those of the main module."""
    namespace = _namespace(shell)
    for name in list(namespace):
        if type(name) is str and (shell is None or not _is_cache(shell, name)):
            yield Root(name, "variable", namespace.get(name))


def _namespace(shell: Any) -> Mapping[str, object]:
    return vars(sys.modules["__main__"]) if shell is None else shell.user_ns


def _classes_and_threads(shell: Any) -> Iterator[Root]:
    """A running thread outlives its variable, and so does a class that has instances."""
    for root in _variables(shell):
        if _is_own_class(root.value):
            for name, value in list(class_attribute(root.value, "__dict__").items()):
                if type(name) is str:
                    yield Root(f"{root.name}.{name}", "elsewhere", value)
    for thread in threading.enumerate():
        name = attributes(thread).get("_name")
        yield Root(f"running {name if type(name) is str else 'thread'}", "elsewhere", thread)


def _is_own_class(value: Any) -> bool:
    home = class_attribute(value, "__dict__").get("__module__") if issubclass(type(value), type) else None
    return type(home) is str and home == "__main__"


def elsewhere(shell: Any, known: Sequence[Root]) -> Iterator[Root]:
    """Where a module, a class or a script has the very same object, as after `from data import images`."""
    wanted = {id(root.value) for root in known if root.origin != "elsewhere"}
    for prefix, namespace in _other_namespaces(shell):
        for name in list(namespace):
            if type(name) is str and id(value := namespace.get(name)) in wanted:
                if prefix == "sys." and name in _LAST_ERROR:  # That is the last traceback.
                    continue
                wanted.remove(id(value))
                yield Root(f"{prefix}{name}", "elsewhere", value)


def _other_namespaces(shell: Any) -> Iterator[tuple[str, Mapping[str, object]]]:
    for name, module in list(sys.modules.items()):
        if type(name) is str and attributes(module) is not _namespace(shell):
            yield f"{name}.", attributes(module)
    for root in _variables(shell):
        if issubclass(type(root.value), type) and not _is_own_class(root.value):
            yield f"{class_name(root.value)}.", class_attribute(root.value, "__dict__")
    # IPython keeps the globals of each script that %run has run.
    for script in list(getattr(shell, "_main_mod_cache", {}).values()):
        yield "%run's ", attributes(script)


def is_typable(name: object) -> bool:
    """Whether code that spells this name means it. Any text can be put into globals()."""
    if type(name) is not str:
        return False
    return name.isidentifier() and not keyword.iskeyword(name) and unicodedata.is_normalized("NFKC", name)


def outputs(shell: Any) -> list[Root]:
    if shell is None:
        return []
    named = [(f"Out[{n}]", value) for n, value in list(shell.history_manager.output_hist.items())]
    named += [(name, getattr(shell.displayhook, name, None)) for name in _RECENT]
    named += [(name, value) for name, value in list(shell.user_ns_hidden.items()) if _is_result(name)]
    first = {id(value): name for name, value in reversed(named)}
    return [Root(name, "output", value) for name, value in dict(named).items() if first[id(value)] == name]


def failures(shell: Any) -> list[Root]:
    """What `drop_last_error` and a collection of garbage release."""
    last = last_error(shell)
    latest = {id(item) for root in last for item in root.value}
    earlier = [error for error in _errors_in_cycles() if id(error) not in latest]
    if earlier:
        return [*last, Root(EARLIER_FAILURES, "traceback", earlier)]
    return last


def _errors_in_cycles() -> Iterator[BaseException]:
    """Errors that keep themselves alive until Python's next full collection, which can be hours away.

    A failed cell's traceback starts in IPython's run_code(), whose local `result` has the error. A loop
    that retries makes the same cycle with `except OutOfMemoryError as error: last = error`.
    """
    results = loaded_class("IPython.core.interactiveshell", "ExecutionResult")
    out_of_memory = loaded_class("torch.cuda", "OutOfMemoryError")
    # An instance refers to its class. gc.get_objects() would list the whole heap, and gc.collect() would
    # run the user's finalizers.
    for item in gc.get_referrers(*results, *out_of_memory):
        if issubclass(type(item), results):
            if (error := attributes(item).get("error_in_exec")) is not None:
                yield error
        elif issubclass(type(item), out_of_memory) and _is_local_of_its_traceback(item):
            yield item


def _is_local_of_its_traceback(error: BaseException) -> bool:
    start = class_attribute(BaseException, "__dict__")["__traceback__"].__get__(error)
    frames = [frame for frame, _ in traceback.walk_tb(start)]
    return any(local is error for local in gc.get_referents(*frames))


def last_error(shell: Any) -> list[Root]:
    held = [getattr(sys, name, None) for name in _LAST_ERROR]
    if shell is not None:
        held.append(getattr(shell.InteractiveTB, "tb", None))
        held.append(getattr(shell.last_execution_result, "error_in_exec", None))
    return [Root("The last traceback", "traceback", held)] if any(item is not None for item in held) else []


def drop_last_error(shell: Any) -> None:
    """Only references go. Clearing the frames would also end generators that the user still has."""
    for name in _LAST_ERROR:
        vars(sys).pop(name, None)
    if shell is not None:
        shell.InteractiveTB.tb = None
        shell.InteractiveTB.pdb = None  # It keeps the frames that %debug showed, and is made anew on demand.
        if not getattr(shell.last_execution_result, "success", True):
            shell.last_execution_result = None


def drop_outputs(shell: Any) -> None:
    """Unlike `%reset out`, this spares a `_` or `_3` that the user assigned, and misses no reference."""
    for name in [name for name in shell.user_ns if _is_result(name) and _is_cache(shell, name)]:
        if name in _RECENT:
            shell.user_ns[name] = ""
        else:
            del shell.user_ns[name]
    for name in list(filter(_is_result, shell.user_ns_hidden)):
        del shell.user_ns_hidden[name]
    # IPython goes on updating these only while all three places agree.
    for name in _RECENT:
        shell.user_ns_hidden[name] = ""
        setattr(shell.displayhook, name, "")
    shell.history_manager.output_hist.clear()
    shell.last_execution_result = None


def _is_result(name: object) -> bool:
    return type(name) is str and re.fullmatch(r"_{1,3}|_\d+", name) is not None


def _is_cache(shell: Any, name: str) -> bool:
    """Whether a name still has the value that IPython gave it."""
    if not (name in _HISTORY or (name.startswith("_") and _is_result(name))):
        return False
    return name in shell.user_ns_hidden and shell.user_ns_hidden[name] is shell.user_ns.get(name)
