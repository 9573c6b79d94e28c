"""Arrow: measures its tables and arrays, in which pandas 3 and Hugging Face's datasets keep their text."""

from __future__ import annotations

import re
import sys
from typing import Any

from accel_widget.frameworks.contract import Framework
from accel_widget.frameworks.objects import (
    HOST,
    Block,
    Contents,
    attributes,
    class_attribute,
    is_a,
    loaded_class,
)

_CORE = "pyarrow.lib"


def _open_table(table: Any) -> Contents:
    _refuse_users_types()
    return (), map(table.column, range(table.num_columns))


def _open_column(column: Any) -> Contents:
    _refuse_users_types()
    return (), map(column.chunk, range(column.num_chunks))


def _refuse_users_types() -> None:
    """To hand out a column of an extension type, or even to name that type, Arrow calls its methods."""
    waiting = list(loaded_class(_CORE, "ExtensionType"))
    while waiting:
        kind = waiting.pop()
        waiting += type.__subclasses__(kind)
        home = sys.modules.get(class_attribute(kind, "__module__"))
        is_installed = re.search("(site|dist)-packages", attributes(home).get("__file__") or "")
        if not is_installed and home is not sys.modules[_CORE]:
            raise TypeError("Reading a column could run the user's code.")


def _open_array(array: Any) -> Contents:
    """A slice has the whole buffers of the array that it was cut from."""
    core = sys.modules[_CORE]
    blocks = [block for buffer in core.Array.buffers(array) for block in _blocks(buffer)]
    if is_a(array, _CORE, "DictionaryArray"):
        return blocks, [core.DictionaryArray.dictionary.__get__(array)]
    return blocks, []


def _open_buffer(buffer: Any) -> Contents:
    return _blocks(buffer), []


def _blocks(buffer: Any) -> list[Block]:
    if buffer is None or not buffer.is_cpu:
        return []
    # A table that was read from a stream or a mapped file is slices of one buffer, and keeps all of it.
    while (parent := buffer.parent) is not None:
        buffer = parent
    return [Block(HOST, buffer.address, buffer.size)]


FRAMEWORK = Framework(
    classes=(
        (_CORE, "Table", _open_table),
        (_CORE, "RecordBatch", _open_table),
        (_CORE, "ChunkedArray", _open_column),
        (_CORE, "Array", _open_array),
        (_CORE, "Buffer", _open_buffer),
    )
)
