"""Interrupt stops Run All wherever in our code it lands, and leaves nothing held or open."""

import logging
import os
import queue
import random
import signal
import threading
import time

import pytest

from accel_widget import interrupts, log

from rig import until

# INTERRUPTS=1000 makes a long run of it.
COUNT = int(os.environ.get("INTERRUPTS", 20))
SET_UP = """
import ipykernel.kernelbase, logging, signal, sys, threading, time, accel_widget
from accel_widget.session.hooks import hooks_of
from accel_widget.session.kernel import session

def left_behind():
    own, found = session(), []
    locks = {"logging": logging._lock, "record": own.record.lock, "pins": own.pins.active.lock,
             "supervisor": own.supervisor._lock, "cells": hooks_of(own)._cell_may_begin}
    found += [name for name, lock in locks.items() if lock._is_owned()]
    found += ["file lock"] * len(own.pins.store._locks) + ["wait"] * len(own.supervisor._waiting)
    found += ["open cell" for window in own.recorder._windows if window.is_running]
    found += ["busy"] * own.supervisor.busy + ["transformer"] * len(get_ipython().ast_transformers)
    usual = ipykernel.kernelbase.default_int_handler
    return found + ["handler"] * (signal.getsignal(signal.SIGINT) is not usual)
"""
# A real signal, as our function of this name is first called, from this event of the target cell on.
AIM = """
def aim(name, event):
    def strike(frame, kind, _):
        if kind == "call" and frame.f_code.co_name == name and "accel_widget" in frame.f_code.co_filename:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)
    def arm(argument):
        if "# target" in getattr(argument, "info", argument).raw_cell:
            get_ipython().events.unregister(event, arm)
            sys.setprofile(strike)
    get_ipython().events.callbacks[event].insert(0, arm)
"""
IN_THE_TRANSFORMER = """
from unittest import mock
mock.patch("accel_widget.ipython.cell_magic.without_magic", side_effect=[KeyboardInterrupt, "pass"]).start();
"""
# An Interrupt in ipykernel's own code can tear a message, so only those in our code or a cell's take effect.
ONLY_OURS = """
import traceback
passed_over = []
def handler(number, frame):
    frames = [each for each, _ in traceback.walk_stack(frame or sys._getframe(1))]
    if frames[0].f_lineno == frames[0].f_code.co_firstlineno:  # It has not begun, and can catch nothing yet.
        del frames[0]
    if any(each.f_globals.get("__name__", "").startswith("accel_widget") for each in frames):
        raise KeyboardInterrupt
    passed_over.append(number)
ipykernel.kernelbase.default_int_handler = get_ipython().kernel.saved_sigint_handler = handler
"""


def silently(kernel, expression):
    """No hook runs for this, so it sees what the last cell has left."""
    while True:
        request = kernel.client.execute("", silent=True, user_expressions={"it": expression})
        while (reply := kernel.client.get_shell_msg(timeout=60))["parent_header"]["msg_id"] != request:
            pass
        if reply["content"]["status"] != "aborted":
            return eval(reply["content"]["user_expressions"]["it"]["data"]["text/plain"])


def run_all(kernel, cells, meanwhile=lambda: None):
    """Each cell's status, and all that was printed."""
    requests = [kernel.client.execute(cell, stop_on_error=True) for cell in cells]
    last = kernel.client.kernel_info()
    meanwhile()
    statuses, text = {}, ""
    while (reply := kernel.client.get_shell_msg(timeout=60))["parent_header"]["msg_id"] != last:
        statuses[reply["parent_header"]["msg_id"]] = reply["content"]["status"]
    while (message := kernel._next(60))["parent_header"].get("msg_id") != last:
        text += message["content"].get("text", "") + message["content"].get("ename", "")
    return [statuses.get(request) for request in requests], text


def stops_at(kernel, name, event, cell):
    kernel.run(f"aim({name!r}, {event!r})")
    statuses, text = run_all(kernel, [f"{cell} # target", "pass"])
    assert (statuses, "Error in callback" in text) == (["error", "aborted"], False), (name, cell, text)
    assert silently(kernel, "left_behind()") == [], (name, cell)
    return text


@pytest.mark.slow
def test_in_any_step_of_a_hook(kernel):
    kernel.run(f"{SET_UP}{AIM}\nimport asyncio; ran = []")
    for name in ("_handler", "touch", "watch_runtimes", "_checkpoint", "_list_open_cells", "_wake"):
        assert stops_at(kernel, name, "pre_run_cell", "%%accel\nran.append(1)") == "KeyboardInterrupt"
    assert kernel.value("ran") == []
    for name in (
        "_handler",
        "_check_pins",
        "_checkpoint",
        "_list_open_cells",
        "_wait_for",
        "_close",
        "touch",
    ):
        assert stops_at(kernel, name, "post_run_cell", "%%accel\npass") == "KeyboardInterrupt"
    for event in ("pre_run_cell", "post_run_cell"):
        stops_at(kernel, "touch", event, "await asyncio.sleep(0)")
    kernel.run("%config Accel.pause_after = 0.3")
    assert kernel.frame(lambda frame: frame["paused"])


@pytest.mark.slow
def test_in_a_command_a_measurement_or_a_cell_within_a_cell(kernel):
    kernel.run(f"{SET_UP}{AIM}")
    for name in ("_try", "best_set", "_replace", "_wait_for"):
        stops_at(kernel, name, "pre_run_cell", "%accel pin auto")
    assert kernel.value("len(session().pins.store.own.claims)") == len(kernel.variable()) == 1
    for name in ("begin_measurement", "_start_measuring"):
        stops_at(kernel, name, "pre_run_cell", "with accel_widget.measure(): pass")
    at_exit = "sys.setprofile(lambda _, kind, __: kind == 'call' and signal.raise_signal(signal.SIGINT))"
    assert run_all(kernel, [f"with accel_widget.measure(): {at_exit}", "pass"])[0] == ["error", "aborted"]
    assert silently(kernel, "left_behind()") == []
    stops_at(kernel, "touch", "post_run_cell", "%%capture\npass")
    kernel.run(IN_THE_TRANSFORMER)
    assert run_all(kernel, ["%%accel\npass", "pass"]) == (["error", "aborted"], "KeyboardInterrupt")


@pytest.mark.slow
def test_in_the_wait_for_the_last_sample_of_a_hung_driver(machine, kernel):
    kernel.run(f"{SET_UP}\n%config Accel.timeout = 100")
    gate = machine.root / "gate"

    def hang_and_interrupt():
        until(gate.exists)
        machine.fail("nvidia", "hang")
        gate.unlink()
        time.sleep(0.5)
        kernel.manager.interrupt_kernel()

    cell = f"%%accel\nimport os; open({str(gate)!r}, 'w').close()\nwhile os.path.exists({str(gate)!r}): pass"
    assert run_all(kernel, [cell, "pass"], hang_and_interrupt) == (["error", "aborted"], "KeyboardInterrupt")
    assert silently(kernel, "left_behind()") == []


@pytest.mark.slow
def test_in_the_note_under_an_error(machine, kernel):
    (machine.notebooks / "fails.py").write_text(
        "raise RuntimeError('CUDA out of memory. Tried to allocate 2 GiB')"
    )
    kernel.run(f"{SET_UP}{AIM}")
    for name in ("_about_error", "refresh", "_wait_for"):
        stops_at(kernel, name, "post_run_cell", "%run fails.py")  # It shows the error, and succeeds.
    stops_at(kernel, "last_command", "pre_run_cell", "pass")
    kernel.run("aim('_check_pins', 'post_run_cell')")
    cell = kernel.attempt("raise RuntimeError('CUDA out of memory. Tried to allocate 200 GiB') # target")
    assert len(cell.displays) == 1, "an Interrupt of an earlier hook does not cost the note"


@pytest.mark.slow
def test_in_a_restore(machine, kernel):
    kernel.run("%accel pin 2 --on-restart")
    machine.set("nvidia", count=2)
    kernel.restart()
    kernel.run(f"%load_ext accel_widget\n{SET_UP}{AIM}")
    stops_at(kernel, "_wait_for", "pre_run_cell", "ran = True")
    kernel.run("aim('_write', 'pre_run_cell')")
    machine.set("nvidia", count=3)
    assert run_all(kernel, ["ran = True # target", "pass"])[0] == ["error", "aborted"]
    assert (kernel.variable(), kernel.value("'ran' in globals()")) == ("2", False)


@pytest.mark.slow
def test_at_random_moments(kernel):
    kernel.run(f"{SET_UP}{ONLY_OURS}")
    cells = ["1", "%%accel\n2", "3", "with accel_widget.measure(): 4", "%accel pin auto", "5"]
    run_all(kernel, cells)
    began = time.monotonic()
    run_all(kernel, cells)
    longest, chance, landed = time.monotonic() - began, random.Random(0), 0

    def interrupt():
        time.sleep(chance.uniform(0, longest))
        os.kill(kernel.pid, signal.SIGINT)

    while landed < COUNT:
        silently(kernel, "passed_over.clear()")
        statuses, text = run_all(kernel, cells, interrupt)
        # Python itself drops an exception in a finalizer.
        if not silently(kernel, "passed_over") and "Exception ignored" not in text:
            landed += 1
            assert "error" in statuses, text
            assert "ok" not in statuses[statuses.index("error") :]
        assert "Error in callback" not in text
        assert silently(kernel, "left_behind()") == [], (statuses, text)
    kernel.run("%config Accel.pause_after = 0.3")
    assert kernel.frame(lambda frame: frame["paused"])


def test_asking_whether_to_log_takes_no_lock():
    answers = queue.Queue()
    with logging._lock:
        threading.Thread(target=lambda: answers.put(log.is_enabled())).start()
        assert answers.get(timeout=10) is False


def test_a_second_interrupt_ends_a_hold_that_goes_on(monkeypatch):
    monkeypatch.setattr("IPython.get_ipython", object)
    monkeypatch.setattr(interrupts, "_PATIENCE", 0.05)
    before, steps = signal.getsignal(signal.SIGINT), []

    @interrupts.held
    def stuck():
        for step in range(3):
            steps.append(step)
            signal.raise_signal(signal.SIGINT)
            time.sleep(0.1)

    with pytest.raises(KeyboardInterrupt):
        stuck()
    assert (steps, signal.getsignal(signal.SIGINT)) == ([0, 1], before)


def test_a_scripts_handler_is_never_touched(machine):
    code = "import signal, accel_widget; signal.signal = None; print(accel_widget.pin('auto').devices)"
    assert machine.nvidia(1).python("-c", code) == "('nvidia:0',)\n"
