"""What the module of a framework provides, and the records in which it answers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from accel_widget import log
from accel_widget.system import packages
from accel_widget.text.advice import Advice, Message, accel
from accel_widget.wording import GIB

ASK_THE_DOCTOR = Advice("To look further:", accel("doctor"))
# What most often spoils a context, on any GPU.
BAD_INDEX = (
    "The usual cause is a label or an index out of range, such as a class that the model does not have, or a "
    "token past the end of an embedding."
)
BAD_ADDRESS = (
    "The usual causes are an index out of range, tensors on different devices, or an extension that was "
    "built for another torch or GPU."
)

# What a runtime takes beside a pool, for its context and its kernels. More is some other library's.
MOST_RUNTIME = 3 * GIB // 2

Problem = Literal[
    "out of memory",
    # Most often for want of memory, however much is free afterwards.
    "maybe out of memory",
    # It does not say why. On a full device, it is taken for a want of memory.
    "obscure",
    "out of shared memory",
    # Every later call on the device fails, until the process ends.
    "spoils the context",
    "device taken",
    "no such ordinal",
    # Any other error of a runtime. It counts only where no other row fits.
    "unknown",
]


class KnownError(NamedTuple):
    """An error that a framework or a runtime raises for want of a device or of memory."""

    pattern: str
    # The device type in torch's names, "cpu" for the host, or None where the text does not say.
    torch_type: str | None = None
    # What has a note of its own.
    problem: Problem | None = None
    # The codes of the findings that can explain it otherwise, likeliest first.
    causes: tuple[str, ...] = ()
    # What most often lies behind it, where neither a finding nor a full device does, and what to do then.
    usual_cause: str = ""
    fix: Message = ""


class Counters(NamedTuple):
    """What a framework has counted on one device. None where it keeps no such count."""

    # The most bytes in tensors, and the most that it held with its cache, since someone last reset them.
    peak_tensors: int | None = None
    peak_held: int | None = None
    # All the bytes ever added to each of the two.
    added_tensors: int | None = None
    added_held: int | None = None
    # Bytes of the cache that lie between live tensors, and so cannot be given back.
    fragmented: int | None = None
    # Allocations that succeeded only once the cache was emptied, and those that failed.
    retries: int | None = None
    failures: int | None = None
    # How often the cache was emptied.
    emptyings: int | None = None
    # How many large tensors were ever allocated, and their bytes.
    large_count: int | None = None
    added_large: int | None = None


_UNCOUNTED = Counters()


class Pool(NamedTuple):
    """What a framework holds on one device."""

    framework: str
    tensors: int
    # Held by the framework, but not in tensors.
    cache: int
    # True for a pool that was taken whole at the start, so that its size says nothing about the need.
    up_front: bool = False
    counters: Counters = _UNCOUNTED
    # False where it holds more than this, and does not say how much.
    is_sized: bool = True

    @property
    def held(self) -> int:
        return self.tensors + self.cache


def pool(
    framework: str, tensors: int, held: int, counters: Counters = _UNCOUNTED, *, up_front: bool = False
) -> Pool:
    # A backend that keeps no peak gives 0 or -1 for it.
    if counters.peak_tensors is not None and counters.peak_tensors < tensors:
        counters = counters._replace(peak_tensors=None)
    if counters.peak_held is not None and counters.peak_held < max(held, tensors):
        counters = counters._replace(peak_held=None)
    return Pool(framework, int(tensors), max(int(held) - int(tensors), 0), up_front, counters)


class PoolSpan(NamedTuple):
    """The frameworks' pool on a device, just before the driver was read and just after."""

    before: Pool | None = None
    after: Pool | None = None
    # False where it could not be asked, since code was running. Both are then the last that was known.
    is_current: bool = True

    @property
    def lower_end(self) -> int:
        """The smaller of the two pools."""
        if self.before is None or self.after is None or not (self.is_current or self.after.up_front):
            return 0
        return min(self.before.held, self.after.held)

    @property
    def least(self) -> int:
        """That it held while the driver was read. It may have been emptied and filled again in between."""
        if self.before is None or self.after is None:
            return 0
        added = (self.after.counters.added_held or 0) - (self.before.counters.added_held or 0)
        return max(min(self.lower_end, self.after.held - added), 0)

    @property
    def most(self) -> float:
        before, after = self.before, self.after
        if after is None or not after.is_sized or not (self.is_current or after.up_front):
            return math.inf
        added = after.counters.added_held
        if added is None:
            return max(after.held, before.held if before else 0)
        if before is None:
            return max(added, after.held)
        return max(before.held + added - (before.counters.added_held or 0), before.held, after.held)

    @property
    def new_peak(self) -> int:
        """Of the tensors, if its counter rose between the two. Otherwise 0."""
        before, after = (pool and pool.counters.peak_tensors for pool in (self.before, self.after))
        return after if before is not None and after is not None and after > before else 0

    @property
    def is_steady(self) -> bool:
        return self.before is not None and self.least == self.most


class Allocator(NamedTuple):
    """One started framework on one vendor's devices, which it numbers from 0."""

    devices: int
    # None for a device that the framework has not used.
    read: Callable[[int], Pool | None]
    # None where the framework keeps its pool until the process ends.
    empty: Callable[[], object] | None = None
    # Sets a device's peaks back to its present use. None where the framework cannot.
    reset_peaks: Callable[[int], object] | None = None

    def pools(self) -> dict[int, Pool]:
        """By ordinal, without the devices that are unused or do not answer."""
        found = {}
        for ordinal in range(self.devices):
            with log.suppress(Exception):
                if figures := self.read(ordinal):
                    found[ordinal] = figures
        return found


class Turnover(NamedTuple):
    """How the tensors that outlast a stretch of code have changed on one device. Bytes."""

    # Alive at its start, and not at its end. Outputs are all but weights, gradients and optimizer state.
    released: int
    released_outputs: int
    # Alive at its end, and not at its start.
    new_weights: int
    new_outputs: int
    # Only of optimizers that took several steps, so that their state was there beside the activations.
    new_optimizer_state: int
    # The sizes of tensors that were there throughout, and could be the batch itself.
    possible_inputs: tuple[int, ...] = ()
    # The most that the user has allowed the allocator, if that is less than the device.
    limit: int | None = None


class Framework(NamedTuple):
    errors: tuple[KnownError, ...] = ()
    # Its allocator, if the user's code has started one on a platform. See `Vendor.platform`.
    allocator: Callable[[str | None], Allocator | None] = lambda platform: None
    # The classes that hold its memory: the module, the name, and how to look inside an object.
    classes: tuple[tuple[str, str, Callable[[Any], Any]], ...] = ()
    # What to do if it cannot be imported.
    repair: Message = ""
    # As `allocator`, for a pool of which only the tensors can be counted.
    unsized_allocator: Callable[[str | None], Allocator | None] = lambda platform: None
    # As `allocator`, for the reader thread, while the user's code may be running. Only where the framework's
    # source shows that reading calls no driver, runs none of the user's code, and cannot deadlock.
    live_allocator: Callable[[str | None], Allocator | None] = lambda platform: None


class TorchPlugin(NamedTuple):
    """A package that adds a device type to torch, and is compiled against one minor version of it."""

    distribution: str
    module: str
    torch_type: str
    # The newest release that is known to follow the rules by which we judge it.
    newest: tuple[int, ...]
    # The file in its package that names its torch. Without one, its own version does.
    version_file: str | None = None
    # What to do if it cannot be imported, and if it needs another torch that PyPI does not have.
    repair: Message = ""
    mismatch_fix: str = ""

    def release_for(self, torch_version: str) -> str:
        """The release to install with its torch. A plugin can lag behind torch, which must then go back."""
        return packages.dotted(min(packages.release(torch_version)[:2] or self.newest, self.newest))
