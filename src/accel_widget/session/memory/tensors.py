"""Measures one torch tensor or JAX array, without computing anything or running a subclass's code."""

from __future__ import annotations

import contextlib
import gc
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from accel_widget import log
from accel_widget.session.memory.blocks import HOST, Block, Contents, Use
from accel_widget.session.memory.classes import built_in_fields
from accel_widget.session.memory.frameworks import jax_ordinal
from accel_widget.session.memory.pools import full_name

# Asking for the address of a lazy tensor would compute it.
_LAZY = ("xla", "hpu", "lazy")
# Elsewhere an address can be a handle, as on MPS.
_ADDRESSED = (HOST, "cuda", "xpu")
_SPARSE_PARTS = (
    "_indices",
    "_values",
    "crow_indices",
    "col_indices",
    "ccol_indices",
    "row_indices",
    "values",
)


@contextlib.contextmanager
def without_overrides() -> Iterator[None]:
    """Subclasses and modes can intercept every question to a tensor."""
    core = sys.modules.get("torch._C")
    with contextlib.ExitStack() as stack:
        for name in ("DisableTorchFunction", "_DisableTorchDispatch"):
            if guard := getattr(core, name, None):
                stack.enter_context(guard())
        yield


def _ask(tensor: Any, name: str) -> Any:
    """An attribute as torch.Tensor defines it, whatever a subclass has put in its place."""
    return getattr(sys.modules["torch"].Tensor, name).__get__(tensor)


def open_tensor(tensor: Any, use: Use = Use.OTHER) -> Contents:
    """Besides its attributes, a tensor keeps alive its gradient, its base and its graph."""
    blocks, children = torch_blocks(tensor, use), gc.get_referents(tensor)
    if has_graph(tensor) and blocks and _may_be_saved_unseen(tensor):
        blocks = [block._replace(held_elsewhere=True) for block in blocks]
    if (found := gradient(tensor)) is not None:
        blocks += torch_blocks(found, Use.GRADIENTS)
        # Followed as an object too, every gradient would seem to have a holder that zero_grad() leaves.
        is_plain = type(found) is sys.modules["torch"].Tensor and _ask(found, "_base") is None
        if not is_plain or has_graph(found):
            children.append(found)
    children.append(_ask(tensor, "_base"))
    with log.suppress(RuntimeError):  # A view that was made under no_grad() and then changed.
        children.append(_ask(tensor, "grad_fn"))
    return blocks, children


def _may_be_saved_unseen(tensor: Any) -> bool:
    """Older torch does not show what a graph has saved, but it does count the references."""
    core = sys.modules["torch._C"]
    if hasattr(core._autograd.SavedTensor, "data"):
        return False
    with log.suppress(AttributeError, RuntimeError):
        # A storage's two are this tensor and the Python object that asking for it makes.
        storage = _ask(tensor, "untyped_storage")()
        return bool(_ask(tensor, "_use_count")() > 1 or core._storage_Use_Count(storage._cdata) > 2)
    return True


def open_storage(storage: Any) -> Contents:
    is_subclass = type(storage) is not sys.modules["torch"].UntypedStorage
    return () if is_subclass else _storage_blocks(storage, Use.OTHER), []


def gradient(tensor: Any) -> Any:
    # For any other tensor, the question is a warning.
    return _ask(tensor, "grad") if not has_graph(tensor) or _ask(tensor, "retains_grad") else None


def torch_blocks(tensor: Any, use: Use) -> list[Block]:
    try:
        storages = [_ask(tensor, "untyped_storage")()]
    except RuntimeError:  # A sparse tensor is several dense ones.
        log.swallowed()
        storages = []
        for part in _SPARSE_PARTS:
            with log.suppress(RuntimeError):
                storages.append(_ask(tensor, part)().untyped_storage())
    return [block for storage in storages for block in _storage_blocks(storage, use)]


def _storage_blocks(storage: Any, use: Use) -> list[Block]:
    device = storage.device
    kind = device.type
    if kind == "meta":
        return []
    try:
        address = storage._cdata if kind in _LAZY else storage.data_ptr()
    except RuntimeError:
        log.swallowed()
        address = 0
    # A wrapper, such as a DTensor, has a size but no address. Its attributes hold the real tensors.
    if not address:
        return []
    if kind != HOST:
        return [Block(full_name(str(device)), address, storage.nbytes(), use, kind in _ADDRESSED)]
    # A storage that only borrows its bytes, as from NumPy, cannot be resized.
    return [Block(HOST, address, storage.nbytes(), use, owner=storage if storage.resizable() else None)]


def open_jax_array(array: Any) -> Contents:
    if array.is_deleted():
        return (), []
    sharding = array.sharding
    size = math.prod(sharding.shard_shape(array.shape)) * array.dtype.itemsize
    blocks = []
    for device in sharding.addressable_devices:
        if device.platform == HOST or "host" in (sharding.memory_kind or ""):
            place = HOST
        else:
            place = f"{'cuda' if device.platform == 'gpu' else 'xla'}:{jax_ordinal(device)}"
        # Its real address is known only once it has been computed.
        blocks.append(Block(place, id(array) + device.id, size, is_range=False, owner=array))
    return blocks, []


def shape_and_type(tensor: Any) -> tuple[Sequence[int], str]:
    return _ask(tensor, "shape"), str(_ask(tensor, "dtype")).removeprefix("torch.")


def has_graph(tensor: Any) -> bool:
    return not _ask(tensor, "is_leaf")


def graph_fields(kind: type) -> dict[str, Any]:
    """For a node of an autograd graph, the fields that keep something alive. Empty for other classes."""
    fields = built_in_fields(kind)
    if "next_functions" not in fields or "torch" not in sys.modules:
        return {}
    # Not the _saved_ fields: reading those unpacks them, which reruns a checkpointed forward pass.
    return {
        name: field
        for name, field in fields.items()
        if name.startswith("_raw_saved_") or name in ("variable", "next_functions")
    }


def open_graph_node(fields: dict[str, Any], node: Any) -> Contents:
    children = gc.get_referents(node)  # A function written in Python keeps what it likes on its ctx.
    for name, field in fields.items():
        # After backward() the saved tensors are gone. In older torch they have no `data`.
        with log.suppress(RuntimeError, AttributeError):
            value = field.__get__(node)
            if name == "next_functions":
                children += [following for following, _ in value]
            elif name == "variable":
                children.append(value)
            else:
                children += [saved.data for saved in (value if type(value) is tuple else (value,))]
    return (), children
