"""Which variable holds how much, with each allocation counted once."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from accel_widget import log
from accel_widget.frameworks import torch_objects
from accel_widget.frameworks.cupy import CUPY_ARRAY
from accel_widget.frameworks.objects import Use, attributes, class_name, is_a, loaded_class
from accel_widget.frameworks.torch_objects import gradients_of, is_module, is_optimizer
from accel_widget.memory import contents, roots
from accel_widget.memory.contents import FEW, opener_for
from accel_widget.memory.pools import device_ids
from accel_widget.memory.roots import Origin, Root
from accel_widget.memory.search import LIMIT
from accel_widget.memory.sharing import OTHERS, Shares, shares
from accel_widget.model import Device
from accel_widget.text.outside import printable
from accel_widget.wording import MIB, size

_MOST_ROOTS = 10_000
_MOST_MODELS = 100
# Their own descriptors give a shape and a type, whatever a subclass has put in their place.
_ARRAYS = (("torch", "Tensor"), ("numpy", "ndarray"), CUPY_ARRAY)
_USES = {
    Use.WEIGHTS: "weights",
    Use.GRADIENTS: "gradients",
    Use.OPTIMIZER_STATE: "optimizer state",
    Use.OTHER: "other",
}


@dataclass(frozen=True, slots=True)
class Name:
    text: str
    origin: Origin
    # Its class, and for an array its shape.
    what: str
    is_model: bool
    # False if the search stopped before it had seen all that this name holds.
    complete: bool


@dataclass(frozen=True, slots=True)
class Share:
    """Bytes of one use that are freed when all of these names let go, and no sooner."""

    # The first is the one whose row counts them.
    holders: tuple[Name, ...]
    # True where there are further holders, which are not listed.
    has_others: bool
    # The device's id, else torch's name for it, or cpu.
    device: str
    use: Use
    size: int
    # True for a file on disk, whose pages the system takes back when it needs them.
    is_mapped: bool

    @property
    def has_one_holder(self) -> bool:
        """The failures count as one, since they are released together."""
        if self.has_others:
            return False
        return len(self.holders) == 1 or all(name.origin == "traceback" for name in self.holders)


@dataclass(frozen=True, slots=True)
class Holding:
    """One name's memory on one device. It refers to no object of the user's."""

    name: Name
    device: str
    shares: tuple[Share, ...]

    @property
    def size(self) -> int:
        return in_memory(self.shares)

    @property
    def mapped(self) -> int:
        return sum(share.size for share in self.shares if share.is_mapped)

    def bytes_of(self, use: Use) -> int:
        return in_memory(share for share in self.shares if share.use is use)

    @property
    def sharers(self) -> tuple[Name, ...]:
        """Who else keeps some of these bytes alive, those that keep the most first."""
        kept: Counter[Name] = Counter()
        for share in self.shares:
            kept.update(dict.fromkeys(share.holders[1:], share.size))
        return tuple(name for name, _ in kept.most_common())

    @property
    def unshared(self) -> int:
        """What is freed if this name alone lets go."""
        return in_memory(share for share in self.shares if share.has_one_holder)


@dataclass(frozen=True)
class Holdings:
    # Largest first.
    rows: tuple[Holding, ...]
    # What zero_grad() would free on each device, by the code for a model or optimizer, such as trainer.model.
    gradients: Mapping[str, Mapping[str, int]]
    # The names that were not searched to their end, with or without a row.
    cut: tuple[Name, ...]
    complete: bool


def holdings(
    shell: Any, devices: Sequence[Device], limit: int = LIMIT, *, with_failures: bool = True
) -> Holdings:
    ids = device_ids(devices)
    with torch_objects.without_overrides():
        searched, has_all = _worth_searching(roots.everything(shell, with_failures=with_failures))
        searched += list(roots.elsewhere(shell, searched))
        found = shares([root.value for root in searched], limit)
        order = _order(searched, found)
        names = {number: _name(searched[number], number not in found.cut) for number in order}
        rows = _rows(found, names, ids)
        gradients = _gradients([searched[number] for number in order], found, ids)
    cut = tuple(name for name in names.values() if not name.complete)
    # A holder elsewhere is most often a second name for one of the others.
    cut = tuple(name for name in cut if name.origin != "elsewhere") or cut
    return Holdings(rows, gradients, cut, complete=has_all and not cut)


def in_memory(parts: Iterable[Share]) -> int:
    return sum(share.size for share in parts if not share.is_mapped)


def amount(count: int) -> str:
    return "under 1 MiB" if 0 < count < MIB else size(count)


def row_amount(row: Holding) -> str:
    if not row.name.complete:
        return f"at least {size(row.size)}"
    if row.bytes_of(Use.ESTIMATED) > row.size / 10:
        return f"about {size(row.size)}"
    return amount(row.size)


def summary(name: Name, parts: Sequence[Share]) -> str:
    """As in "Linear: gradients, 4 MiB of weights mapped from disk"."""
    uses = [uses_of(share for share in parts if not share.is_mapped)]
    if mapped := [share for share in parts if share.is_mapped]:
        weights = "of weights " if any(share.use is Use.WEIGHTS for share in mapped) else ""
        uses.append(f"{amount(sum(share.size for share in mapped))} {weights}mapped from disk")
    return ": ".join(filter(None, (name.what, ", ".join(filter(None, uses)))))


def uses_of(parts: Iterable[Share]) -> str:
    """As in "4 MiB weights, 4 MiB gradients". Empty where none of it belongs to a model."""
    sizes: Counter[Use] = Counter()
    for share in parts:
        sizes[share.use] += share.size
    # Beside the weights, a scalar loss is not worth a mention. Weights always are.
    least = min(MIB, sum(sizes[use] for use in _USES) / 100)
    uses = [use for use in _USES if sizes[use] > 0 and (sizes[use] >= least or use is Use.WEIGHTS)]
    if len(uses) > 1:
        return ", ".join(f"{amount(sizes[use])} {_USES[use]}" for use in uses)
    return _USES[uses[0]] if uses and uses[0] is not Use.OTHER else ""


def _worth_searching(everything: Iterable[Root]) -> tuple[list[Root], bool]:
    """By rank, and whether that is all. Of too many, the models and arrays are kept."""
    kept: dict[int, list[Root]] = defaultdict(list)
    can_hold: dict[int, bool] = {}
    count = 0
    for root in everything:
        kind = type(root.value)
        if id(kind) not in can_hold:
            can_hold[id(kind)] = opener_for(kind) is not None
        # IPython keeps the text of each cell in a variable.
        if can_hold[id(kind)] and not contents.is_small(root.value):
            count += 1
            if len(of_its_rank := kept[_rank(root)]) < _MOST_ROOTS:
                of_its_rank.append(root)
    ranked = [root for rank in sorted(kept) for root in kept[rank]]
    return ranked[:_MOST_ROOTS], count <= _MOST_ROOTS


def _rank(root: Root) -> int:
    """Shared bytes go to the name that a person would expect: weights to the model, not its optimizer."""
    if root.origin != "variable":
        return {"output": 4, "traceback": 5, "elsewhere": 6}[root.origin]
    if is_module(root.value):
        return 0
    if is_a(root.value, "torch", "Tensor"):
        return 3 if torch_objects.has_graph(root.value) else 1
    if any(is_a(root.value, *kind) for kind in (*_ARRAYS, ("jax._src.array", "ArrayImpl"))):
        return 1
    return 2 if is_optimizer(root.value) else 3


def _order(searched: Sequence[Root], found: Shares) -> list[int]:
    """The roots that hold something or were cut. Within a rank, a whole model comes before its layer."""
    totals = Counter(dict.fromkeys(found.cut, 0))
    for (holders, *_), count in found.sizes.items():
        totals.update(dict.fromkeys(holders, count))
    del totals[OTHERS]
    return sorted(totals, key=lambda number: (_rank(searched[number]), -totals[number], number))


def _rows(found: Shares, names: Mapping[int, Name], ids: Mapping[str, str]) -> tuple[Holding, ...]:
    """`names` is in the order of their claims."""
    position = {number: index for index, number in enumerate(names)}
    owned: dict[tuple[Name, str], list[Share]] = defaultdict(list)
    for (holders, place, use, is_mapped), count in found.sizes.items():
        listed = sorted((number for number in holders if number != OTHERS), key=position.__getitem__)
        sharers = tuple(names[number] for number in listed)
        device = ids.get(place, place)
        owned[sharers[0], device].append(Share(sharers, OTHERS in holders, device, use, count, is_mapped))
    rows = [Holding(name, device, tuple(parts)) for (name, device), parts in owned.items()]
    return tuple(sorted(rows, key=lambda row: (-row.size, -row.mapped, row.name.text, row.device)))


def _gradients(holders: Sequence[Root], found: Shares, ids: Mapping[str, str]) -> dict[str, Counter[str]]:
    """One for each model, and none for a layer or an optimizer whose gradients a model has already."""
    unclaimed = set(found.gradients)
    sizes: dict[str, Counter[str]] = defaultdict(Counter)
    for code, holder in islice(_with_zero_grad(holders), _MOST_MODELS):
        if not unclaimed:
            break
        with log.suppress(Exception):
            keys = {(block.place, block.address) for block in gradients_of(holder)}
            if keys & unclaimed:
                unclaimed -= keys
                for place, address in keys & found.gradients.keys():
                    sizes[code][ids.get(place, place)] += found.gradients[place, address]
    return sizes


def _with_zero_grad(holders: Sequence[Root]) -> Iterator[tuple[str, object]]:
    """Variables, and then their attributes, since a trainer's model often has no name of its own."""
    variables = [root for root in holders if root.origin == "variable" and roots.is_typable(root.name)]
    named = ((root.name, root.value) for root in variables)
    inside = (
        (f"{root.name}.{name}", value)
        for root in variables
        for name, value in list(islice(attributes(root.value).items(), FEW))
        if roots.is_typable(name)
    )
    return (pair for pair in chain(named, inside) if is_module(pair[1]) or is_optimizer(pair[1]))


def _name(root: Root, complete: bool) -> Name:
    what = printable(_describe(root))
    is_model = is_module(root.value) or is_a(root.value, "sklearn.base", "BaseEstimator")
    return Name(printable(root.name), root.origin, what, is_model, complete)


def _describe(root: Root) -> str:
    if root.origin == "traceback":
        if root.name == roots.EARLIER_FAILURES:
            return "Locals of calls that failed before"
        return "Locals of the failed call"
    text = class_name(type(root.value))
    for base in (base for kind in _ARRAYS if is_a(root.value, *kind) for base in loaded_class(*kind)):
        with log.suppress(Exception):  # A nested tensor has no one shape.
            shape, dtype = (getattr(base, field).__get__(root.value) for field in ("shape", "dtype"))
            name = getattr(dtype, "name", None) or str(dtype).removeprefix("torch.")
            text += f" {'×'.join(map(str, shape)) or 'scalar'} {name}"
    has_graph = is_a(root.value, "torch", "Tensor") and torch_objects.has_graph(root.value)
    return f"{text}, with its graph" if has_graph else text
