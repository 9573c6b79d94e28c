"""The steps that would free more memory, each with what it gains by itself."""

from __future__ import annotations

import enum
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from accel_widget.frameworks.objects import HOST, Use
from accel_widget.memory.holdings import Holding, Holdings, Name, Share, amount, in_memory, summary, uses_of
from accel_widget.memory.roots import is_typable
from accel_widget.text.advice import Action, Advice, Message, accel, python
from accel_widget.wording import MIB

_MOST_DELETIONS = 5
_MOST_REMARKS = 3
_MOST_NAMES = 12
# A line that names several variables, or destroys weights, must gain this much and this part of all.
_LEAST_GAIN = 64 * MIB
_LEAST_PART = 0.1
_SMALL_MODEL = 256 * MIB
_MOST_SHARERS = 4
_DROP_OUTPUTS = accel("free", outputs=True)


class _Loss(enum.IntEnum):
    """What a step destroys, by how hard that is to make again."""

    NO_VARIABLE = 0
    DATA = 1
    OPTIMIZER_STATE = 2
    MODEL = 3


@dataclass(frozen=True)
class _Step:
    what: str
    commands: tuple[Action, ...]
    # By device.
    gains: Mapping[str, int]
    loss: _Loss = _Loss.NO_VARIABLE

    @property
    def gain(self) -> int:
        return sum(self.gains.values())


def advice(left: Holdings) -> Iterator[Message]:
    shares = _Shares(left.rows)
    steps = [
        _Step(f"the gradients of {holder}", (python(f"{holder}.zero_grad(set_to_none=True)"),), sizes)
        for holder, sizes in left.gradients.items()
    ]
    steps.append(_Step("the cached results", (_DROP_OUTPUTS,), _by_device(shares.freed_by((), outputs=True))))
    remarks: list[str] = []
    # Apart, so that a large dataset on the host cannot crowd out what fills a device.
    for on_host in (False, True):
        deletions, shared = _deletions(left, shares, on_host)
        steps += [step for step in deletions if step not in steps]
        remarks += shared
    steps = [step for step in steps if step.gain >= MIB]
    steps.sort(key=lambda step: (step.loss, set(step.gains) == {HOST}, -step.gain))
    if steps:  # "Up to", since whatever the search missed may hold the same memory.
        yield "You could also free up to:"
    for step in steps:
        gains = ", ".join(f"{amount(count)} {where(device)}" for device, count in step.gains.items())
        yield Advice(f"{gains} from {step.what}:", *step.commands)
    if steps:
        yield Advice("After a step, release what it gained:", accel("free"))
    yield from remarks
    if not left.complete:
        yield f"{cut_short(left)} The gains count only what it found, and what it missed may share that."


def where(device: str) -> str:
    return "of host memory" if device == HOST else f"on {device}"


def some(names: Sequence[Name]) -> str:
    texts = [name.text for name in names[:_MOST_SHARERS]]
    return ", ".join(texts + ([f"{len(names) - _MOST_SHARERS} more"] if names[_MOST_SHARERS:] else []))


def cut_short(found: Holdings) -> str:
    missed = f"the end of {some(found.cut)}" if found.cut else "every variable"
    return f"The search did not reach {missed}, so there may be more."


class _Shares:
    """Answers what is freed when some names let go."""

    def __init__(self, rows: Sequence[Holding]) -> None:
        self._by_owner: dict[Name | None, list[Share]] = defaultdict(list)
        for share in (share for row in rows for share in row.shares):
            if not share.has_others:
                # A variable comes before any cached result, so those have only what no variable holds.
                owner = share.holders[0]
                self._by_owner[owner if owner.origin == "variable" else None].append(share)

    def freed_by(self, variables: Sequence[Name], *, outputs: bool) -> list[Share]:
        return [
            share
            for owner in (*variables, None)
            for share in self._by_owner[owner]
            if all(name in variables or (outputs and name.origin == "output") for name in share.holders)
        ]


def _deletions(left: Holdings, shares: _Shares, on_host: bool) -> tuple[list[_Step], list[str]]:
    """The largest, and a remark for each large holder whose memory no step frees."""
    rows = [row for row in left.rows if (row.device == HOST) == on_host]
    total = sum(row.size for row in rows)
    steps: dict[tuple[Action, ...], _Step] = {}
    remarks = []
    largest = [row for row in rows if row.name.origin == "variable" and row.size >= MIB]
    for row in largest[: 2 * _MOST_DELETIONS]:
        alone = _deletion((row.name,), shares, total, on_host)
        # A graph or an optimizer can keep the parameters, and then only the buffers would go with a model.
        weights = [share for share in shares.freed_by((row.name,), outputs=False) if share.use is Use.WEIGHTS]
        if alone and row.unshared >= MIB and in_memory(weights) >= row.bytes_of(Use.WEIGHTS) / 2:
            steps[alone.commands] = alone
        part = _largest_shared_part(row)
        if in_memory(part) < MIB:
            continue
        together = None if part[0].has_others else _deletion(part[0].holders, shares, total, on_host)
        # The other steps get the rest without the loss of a model, so only its weights can justify that.
        at_stake = in_memory(share for share in part if share.use is not Use.GRADIENTS)
        if together and (together.loss < _Loss.MODEL or at_stake >= max(total / 2, _SMALL_MODEL)):
            steps[together.commands] = together
        else:
            remarks.append(_remark(row, part))
    best = sorted(steps.values(), key=lambda step: -step.gain)[:_MOST_DELETIONS]
    return best, remarks[:_MOST_REMARKS]


def _largest_shared_part(row: Holding) -> list[Share]:
    """Of the row's bytes that have further holders, the most that have the same ones."""
    parts: dict[tuple[tuple[Name, ...], bool], list[Share]] = defaultdict(list)
    for share in row.shares:
        if (len(share.holders) > 1 or share.has_others) and not share.is_mapped:
            parts[share.holders, share.has_others].append(share)
    return max(parts.values(), key=in_memory, default=[])


def _remark(row: Holding, part: Sequence[Share]) -> str:
    sharers = some(part[0].holders[1:])
    if part[0].has_others:
        sharers = f"{sharers} and others" if sharers else "another object"
    uses = f" ({uses_of(part)})" if uses_of(part) else ""
    return (
        f"{row.name.text} shares {amount(in_memory(part))} {where(row.device)}{uses} with {sharers}, "
        "so deleting it alone frees none of that."
    )


def _deletion(holders: Sequence[Name], shares: _Shares, total: int, on_host: bool) -> _Step | None:
    """None where no short line would do it, or it gains too little of the `total` that is held there."""
    variables = [name for name in holders if name.origin == "variable"]
    if len(variables) > _MOST_NAMES or not all(is_typable(name.text) for name in variables):
        return None
    if any(name.origin == "elsewhere" for name in holders):
        return None
    outputs = len(variables) < len(holders)
    freed = shares.freed_by(variables, outputs=outputs)
    uses = {share.use for share in freed}
    if Use.WEIGHTS in uses or any(name.is_model for name in variables):
        loss = _Loss.MODEL
    else:
        loss = _Loss.OPTIMIZER_STATE if Use.OPTIMIZER_STATE in uses else _Loss.DATA
    # zero_grad() gets the gradients at no loss.
    gain = in_memory(s for s in freed if s.use is not Use.GRADIENTS and (s.device == HOST) == on_host)
    if (loss is _Loss.MODEL or len(variables) != 1) and gain < max(total * _LEAST_PART, _LEAST_GAIN):
        return None
    # Each with what is counted under it, as in %accel vars.
    each = [f"{v.text} ({summary(v, [s for s in freed if s.holders[0] == v])})" for v in variables]
    what = ", ".join([*each, "the cached results"] if outputs else each)
    deletion = python(f"del {', '.join(name.text for name in variables)}")
    commands = (deletion, _DROP_OUTPUTS) if outputs else (deletion,)
    return _Step(what, commands, _by_device(freed), loss)


def _by_device(freed: Iterable[Share]) -> dict[str, int]:
    gains: Counter[str] = Counter()
    for share in freed:
        if not share.is_mapped:
            gains[share.device] += share.size
    return dict(gains.most_common())
