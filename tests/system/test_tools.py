import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from accel_widget.system import tools
from accel_widget.text.outside import quoted

from rig import until
from rig.kernel import is_gone


def run(source, timeout=60):
    return tools.run(sys.executable, "-S", "-c", source, timeout=timeout)


def test_output_of_the_largest_size_is_whole():
    assert len(run(f"import sys; sys.stdout.write('x' * {tools.MOST_OUTPUT})")) == tools.MOST_OUTPUT


@pytest.mark.parametrize("stream", [1, 2])
def test_endless_output_is_refused_long_before_the_deadline(stream):
    with pytest.raises(tools.ToolError, match="printed more than 4 MiB"):
        run(f"import os\nwhile True: os.write({stream}, b'x' * 65536)")


@pytest.mark.parametrize(
    "source",
    [
        "time.sleep(100)",
        "while True: print(flush=True); time.sleep(0.01)",
        "os.close(1); os.close(2); time.sleep(100)",
        "signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(100)",
    ],
)
def test_a_tool_that_does_not_end_is_killed_at_the_deadline(source):
    before, began = psutil.Process().children(), time.monotonic()
    with pytest.raises(tools.ToolError, match=r"did not answer in 0\.3 s"):
        run(f"import os, signal, time\n{source}", timeout=0.3)
    assert time.monotonic() - began < 30
    assert until(lambda: all(is_gone(child) for child in psutil.Process().children() if child not in before))


@pytest.mark.slow
def test_no_tool_joins_one_that_cannot_be_killed(tmp_path):
    tool, log = tmp_path / "stuck-smi", tmp_path / "pids"
    tool.write_text(f"#!/bin/sh\n[ -e {log} ] && exit\necho $$ >{log}\nexec sleep 100\n")
    tool.chmod(0o755)
    # We cannot see the end of a process until its tracer has, as if it were stuck in a driver.
    trace = "print(ctypes.CDLL(None).ptrace(0x4206, int(input()), None, None), flush=True); sys.stdin.read()"
    command = [sys.executable, "-c", f"import ctypes, sys; {trace}"]
    with subprocess.Popen(command, stdin=-1, stdout=-1, bufsize=0) as tracer, ThreadPoolExecutor() as pool:
        first = pool.submit(tools.run, str(tool), timeout=3)
        tracer.stdin.write(until(lambda: log.exists() and log.read_bytes()))
        if int(tracer.stdout.readline()):
            pytest.skip("cannot trace a process")
        assert "did not answer" in str(first.exception())
        with pytest.raises(tools.ToolError, match="stuck-smi is stuck"):
            tools.run(str(tool), timeout=60)
    assert tools.run(str(tool), timeout=60) == ""


def test_a_failure_quotes_the_start_of_what_was_said():
    with pytest.raises(tools.ToolError) as raised:
        run("import sys; sys.stderr.write('no\\ndriver ' + 'x' * 9999); sys.exit(3)")
    assert str(raised.value).endswith(f"ended with status 3 ({quoted('no driver ' + 'x' * 190)})")


def test_a_missing_tool_is_a_clear_error():
    with pytest.raises(tools.ToolError, match=r"no-such-smi cannot be run \(No such file"):
        tools.run("no-such-smi", timeout=1)


def test_a_byte_order_mark_and_broken_bytes_do_no_harm():
    assert run(r"import os; os.write(1, b'\xef\xbb\xbfa\xff')") == "a\ufffd"
