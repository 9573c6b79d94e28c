"""A real ipykernel on a stand-in machine."""

import ast
import contextlib
import json
import queue
import re
import sys
import time
import uuid
from dataclasses import dataclass, field

import psutil
from jupyter_client import KernelManager

from accel_widget.text.reply import as_text

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
START_CUDA = "import ctypes; cuda = ctypes.CDLL('libcuda.so.1'); cuda.cuInit(0);"
# How each cell begins that `Kernel.value` runs.
QUERY = "import os, sys, accel_widget\n"


@dataclass
class Cell:
    status: str = ""
    text: str = ""
    error: dict | None = None
    displays: list = field(default_factory=list)

    @property
    def widget(self):
        return next(data[WIDGET_VIEW]["model_id"] for data in self.displays if WIDGET_VIEW in data)


def buttons(frame):
    """Each button's kind and device, by its name."""
    view = frame["view"]
    found = {b["name"]: (b["kind"], card["id"]) for card in view["cards"] for b in card["buttons"]}
    return found | {button["name"]: (button["kind"], None) for button in view["buttons"]}


def _with_view(frame, view):
    """As js/link/link.ts puts them together. A card gets its load as a number, and advice its plain text."""
    assert view["serial"] == frame["viewSerial"]
    if "cluster" in view:
        return frame | {"view": view}
    for card in view["cards"]:
        card["metrics"] = frame["activity"]["metrics"].get(card["id"], [])
        load = re.match(r"(\d+)% load", "".join(card["metrics"]))
        card["load"] = load and int(load[1])
    if answer := frame["answer"]:
        answer["text"] = as_text(answer["paragraphs"])
    for finding in view["findings"]:
        finding["fix"] = "\n".join([finding["paragraph"]["text"], *finding["paragraph"]["commands"]])
    return frame | {"view": view | {key: frame["activity"][key] for key in ("host", "shortages")}}


def role_of(process):
    """Of a child of ours: a probe's vendor, or a module such as runs.writer."""
    with contextlib.suppress(psutil.Error):
        match process.cmdline():
            case [_, "-S", boot, role, *_] if boot.endswith("boot.py"):
                return role
    return None


def probes_of(pid):
    return [child for child in psutil.Process(pid).children() if role_of(child) not in (None, "runs.writer")]


def writer_of(pid):
    return next((child for child in psutil.Process(pid).children() if role_of(child) == "runs.writer"), None)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Kernel:
    def __init__(self, machine, *arguments, file=None, wrapper=(), python=sys.executable, **env):
        name = uuid.uuid4()
        self.manager = KernelManager(
            transport="ipc", connection_file=str(machine.root / (file or f"kernel-{name}.json"))
        )
        self.manager.ip = f"{machine.root}/k{name.hex[:8]}"
        self.manager.kernel_spec.argv[:1] = [*wrapper, str(python)]
        self.manager.start_kernel(
            env={**machine.env, **env}, cwd=str(machine.notebooks), extra_arguments=list(arguments)
        )
        self.connect(self.manager.client())

    def connect(self, client):
        self.client = client
        self.client.start_channels()
        self.client.wait_for_ready(60)
        # Every frame that has arrived, as (widget, frame).
        self.frames = []
        # The last that was sent for each widget.
        self.views, self.timelines = {}, {}
        self.closed_widgets = []

    @property
    def pid(self):
        return self.manager.provisioner.pid

    @property
    def probes(self):
        return probes_of(self.pid)

    def restart(self):
        self.client.stop_channels()
        self.manager.restart_kernel(now=True)
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(60)

    def _next(self, timeout):
        message = self.client.get_iopub_msg(timeout=timeout)
        content = message["content"]
        if (
            message["msg_type"] in ("comm_open", "comm_msg")
            and content["data"].get("method") != "echo_update"
        ):
            widget, state = content["comm_id"], content["data"].get("state", {})
            if isinstance(view := state.get("_view"), str):
                self.views[widget] = view
            if isinstance(timeline := state.get("_timeline"), str):
                self.timelines[widget] = json.loads(timeline)
            if isinstance(frame := state.get("_frame"), str):
                self.frames.append((widget, _with_view(json.loads(frame), json.loads(self.views[widget]))))
        elif message["msg_type"] == "comm_close":
            self.closed_widgets.append(content["comm_id"])
        return message

    def finish(self, request):
        cell = Cell()
        while True:
            message = self._next(60)
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") != request:
                continue
            if kind == "stream":
                cell.text += content["text"]
            elif kind in ("display_data", "execute_result"):
                cell.displays.append(content["data"])
            elif kind == "error":
                cell.error = content
            elif kind == "status" and content["execution_state"] == "idle":
                break
        while (reply := self.client.get_shell_msg(timeout=60))["parent_header"]["msg_id"] != request:
            pass
        cell.status = reply["content"]["status"]
        return cell

    def begin(self, code, **options):
        return self.client.execute(code, stop_on_error=False, **options)

    def attempt(self, code):
        return self.finish(self.begin(code))

    def run(self, code):
        cell = self.attempt(code)
        assert cell.status == "ok", (cell.error, cell.text)
        return cell

    def refusal(self, code):
        """The message of a cell that must fail and leave the environment alone."""
        before = self.value("dict(os.environ)")
        cell = self.attempt(code)
        assert cell.status == "error", cell.text
        assert self.value("dict(os.environ)") == before
        return cell.error["evalue"] if cell.error else cell.text

    def value(self, expression):
        return ast.literal_eval(self.run(f"{QUERY}print(repr({expression}))").text)

    def variable(self, name="CUDA_VISIBLE_DEVICES"):
        return self.value(f"os.environ.get({name!r})")

    def snapshot(self):
        return self.value("accel_widget.snapshot().to_dict()")

    def listen(self, seconds):
        """The messages of the next few seconds."""
        deadline, messages = time.monotonic() + seconds, []
        while (left := deadline - time.monotonic()) > 0:
            try:
                messages.append(self._next(left))
            except queue.Empty:
                break
        return messages

    def frame(self, condition=bool, seconds=20):
        """The next frame that meets a condition."""
        deadline, seen = time.monotonic() + seconds, len(self.frames)
        while True:
            with contextlib.suppress(queue.Empty):
                self._next(max(deadline - time.monotonic(), 0))
            if self.frames[seen:] and condition(self.frames[-1][1]):
                return self.frames[-1][1]
            assert time.monotonic() < deadline, f"No such frame in {seconds} s. The last: {self.frames[-1:]}"
            seen = len(self.frames)

    def send(self, widget, request):
        content = {"comm_id": widget, "data": {"method": "custom", "content": request}}
        self.client.shell_channel.send(self.client.session.msg("comm_msg", content))

    def click(self, widget, kind, device=None):
        ticket = str(time.monotonic())
        self.send(widget, {"kind": kind, "device": device, "id": ticket})
        return self.frame(lambda frame: (frame["answer"] or {}).get("id") == ticket)

    def press(self, widget, name):
        """Click the button of this name, once a frame has it."""
        kind, device = buttons(self.frame(lambda frame: name in buttons(frame)))[name]
        return self.click(widget, kind, device)

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)
