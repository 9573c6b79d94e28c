"""What can be said of a cell with confidence."""

from __future__ import annotations

from collections.abc import Iterator

from accel_widget.text.advice import Advice, accel, set_variable
from accel_widget.text.host import the_kernel
from accel_widget.usage.counters import PoolChange
from accel_widget.usage.figures import HOST, NOTICEABLE, DeviceUsage, Verdict
from accel_widget.usage.window import Window
from accel_widget.vendors import VENDORS
from accel_widget.wording import MIB, size

# Load is judged only over a stretch that start-up and compiling do not fill.
_LEAST_SECONDS, _LEAST_SAMPLES = 10.0, 20
# In percent. Below it the device mostly waits, and from it on, throttling costs time.
_LOW_LOAD = 50
# Of the samples: those in which the cell was inside a DataLoader, or at a prompt.
_LOADER_SHARE = 0.3
_PROMPT_SHARE = 0.1
# A cell that holds less does not mean to use the device.
_LEAST_HELD = 10**8
# Work takes and gives back its memory again and again. Loading a model does so once or twice.
_LEAST_TURNS = 4
# Of the cell's time, and of the device's memory.
_THROTTLED_SHARE = 0.1
_FRAGMENTED_SHARE = 0.1
# The first run does not count, since it makes the optimizer's state.
_GROWTH, _GROWING_RUNS = 16 * MIB, 3
_MOST_CELLS_WATCHED = 500

DATA_LOADER = Verdict(
    "usage.data-loader",
    "Waited for the data loader",
    "The device waited for the data loader. Try more `num_workers`.",
)
IDLE = Verdict(
    "usage.idle", "Mostly idle", "The device was mostly idle. `%%prun` shows where the cell's time goes."
)
THROTTLED = Verdict(
    "usage.throttled",
    "Throttled",
    "Heat or the power brake slowed the device. Pin another one, or tell whoever runs this machine.",
)
RAN_OUT = Verdict(
    "usage.ran-out",
    "Ran out and carried on",
    "The device ran out of memory, and the cell carried on. It may have gone on with a smaller batch, "
    "or cuDNN with a slower method.",
)


def verdicts(window: Window, usage: DeviceUsage) -> Iterator[Verdict]:
    """For an accelerator that this notebook is known to have held."""
    tally = window.tallies.get(usage.device)
    change = window.pools.get(usage.device)
    load = usage.utilization
    if tally and load is not None:
        is_long = window.seconds >= _LEAST_SECONDS and tally.loads >= _LEAST_SAMPLES
        if is_long and load < _LOW_LOAD:
            if window.looks and window.loader_waits >= _LOADER_SHARE * window.looks:
                yield DATA_LOADER
            elif (usage.peak is None or usage.peak > _LEAST_HELD) and _has_worked(window, usage, change):
                yield IDLE
        if load >= _LOW_LOAD and tally.throttled >= _THROTTLED_SHARE * window.seconds:
            yield THROTTLED
    if change:
        yield from _about_failures(window, usage, change)


def _has_worked(window: Window, usage: DeviceUsage, change: PoolChange | None) -> bool:
    """Whether the device had work that could go faster, as against a model to load or a prompt to wait at."""
    if (usage.utilization or 0) < 1 or window.prompt_waits > _PROMPT_SHARE * window.looks:
        return False
    if window.is_job:  # Nothing tells what it did.
        return False
    kept = usage.kept or 0
    if kept < NOTICEABLE:
        return True
    if change and change.last and change.last.counters.added_tensors is not None:
        return change.rise("added_tensors") >= _LEAST_TURNS * (usage.kept_tensors or 0)
    # With no count of allocations: a model's loading ends on its peak, and work goes on long after it.
    return usage.peak_after is not None and usage.peak_after < window.seconds / 2


def _about_failures(window: Window, usage: DeviceUsage, change: PoolChange) -> Iterator[Verdict]:
    fragmented = (change.last and change.last.counters.fragmented) or 0
    sizes = (
        usage.total and _FRAGMENTED_SHARE * usage.total,
        change.rise("failures") and window.failed_request,
    )
    if (change.rise("failures") or change.rise("retries")) and any(s and fragmented > s for s in sizes):
        prefix = usage.device.partition(":")[0]
        kind = VENDORS[prefix].torch_type if prefix in VENDORS else prefix
        yield Verdict(
            "usage.fragmented",
            "Fragmented",
            Advice(
                f"Memory ran short while {size(fragmented)} lay unused between tensors. Restart "
                f"{the_kernel()}, and run this first:",
                set_variable(f"PYTORCH_{kind.upper()}_ALLOC_CONF", "expandable_segments:True"),
            ),
        )
    if change.rise("failures") and window.status == "ok":
        yield RAN_OUT


class Growth:
    """Watches for a cell that adds tensors each time it runs."""

    def __init__(self) -> None:
        # By cell and device: the tensors at the end of its last run, and what the last runs in a row added.
        self._runs: dict[tuple[int, str], tuple[int, list[int]]] = {}

    def verdicts(self, window: Window, device: str) -> Iterator[Verdict]:
        key = (window.identity, device)
        change = window.pools.get(device)
        earlier = self._runs.pop(key, None)
        if (
            not (window.is_cell and change and change.first and change.last)
            or window.status != "ok"
            or device == HOST
        ):
            return
        runs: list[int] = []
        # The first run makes an optimiser's state and workspaces, so it does not count.
        if earlier is not None:
            # Nor does taking again what another cell has given back.
            added = change.last.tensors - max(change.first.tensors, earlier[0])
            runs = [*earlier[1], added][-_GROWING_RUNS:] if added > _GROWTH else []
        self._runs[key] = change.last.tensors, runs
        if len(self._runs) > _MOST_CELLS_WATCHED:
            del self._runs[next(iter(self._runs))]
        if len(runs) == _GROWING_RUNS:
            yield Verdict(
                "usage.grows",
                "Grows at each run",
                Advice(
                    f"Each of this cell's last {_GROWING_RUNS} runs added tensors, {size(sum(runs))} in "
                    "all. To see what holds them:",
                    accel("vars"),
                ),
            )
