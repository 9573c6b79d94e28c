import json
import re
from html.parser import HTMLParser

import pytest

from accel_widget.demo.machine import simulations

from rig import GIB, until
from rig.kernel import WIDGET_VIEW

HOSTILE = "<img src=x onerror=alert(1)>\x1b[31m\u202e"


@pytest.fixture
def kernel(machine, start_kernel):
    machine.nvidia(4).set("nvidia:1", used=40 * GIB)
    return start_kernel()


def test_info_is_one_output_whose_gauges_read_without_styles(kernel):
    cell = kernel.run("%accel info")
    (output,) = cell.displays
    assert cell.text == ""
    assert output["text/html"].count('role="meter"') == 4
    for text in (re.sub(r"<[^>]*>", "", output["text/html"]), output["text/plain"]):
        assert re.search(r"nvidia:1.*busy.*█{10}░{10} ?40\.0 / 79\.6 GiB", text)


def test_json_the_function_and_the_command_line_agree(machine, kernel):
    documents = [json.loads(kernel.run("%accel info --json").text), kernel.snapshot(), machine.snapshot()]
    assert all(document.pop("time") > 1e9 for document in documents)
    assert documents[0] == documents[1] == documents[2]


def test_names_stay_text_in_every_static_view(machine, start_kernel):
    pid = machine.nvidia(1, names=[HOSTILE]).start(notebook=f"/x/{HOSTILE}.ipynb")
    machine.set("nvidia:0", used=GIB, compute=f"{pid}:{GIB}")
    cell = start_kernel(CUDA_VISIBLE_DEVICES=f"0,{HOSTILE}").run("%accel info\n%accel pin 0")
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.feed(cell.displays[0]["text/html"])
    assert "img" not in tags
    for text in (*cell.displays[0].values(), cell.text, machine.text()):
        assert "onerror" in text
        assert not {"\x1b", "\u202e"} & set(text)


def test_variables_and_comments_are_understood(kernel):
    kernel.run("one, some, text = 3, range(1, 3), '2, 0'\ndef inside(local):\n    %accel pin {local}")
    for code, mask in (
        ("%accel pin {one}  # it's {not_defined}", "3"),
        ("%accel pin {some}", "1,2"),
        ('%accel pin "$text"', "2,0"),
        ("%accel pin --force nvidia:{one -one},{one}#why", "0,3"),
        ("inside([1])", "1"),
    ):
        kernel.run(code)
        assert kernel.variable() == mask


@pytest.mark.slow
def test_mistakes_are_usage_errors_that_change_nothing(kernel):
    kernel.run("nothing, empty, blank = None, [], ''\n%accel pin 0")
    for line, message in (
        ("pin {missing}", "{missing} has no value"),
        ("pin {nothing}", "None is not a device"),
        ("pin {empty}", "names no device"),
        ("pin 1 {blank}", "names no device"),
        ("pin", "names no device"),
        ("pin None", "lower-case none"),
        ("pin 1 --froce", "takes --force"),
        ("unpin 1", "takes no argument"),
        ("verify 1", "takes no argument"),
        ("inf", "It has: info, pin"),
        ("demo cray", "There are: nvidia"),
    ):
        said = kernel.refusal(f"%accel {line}")
        assert said.startswith("UsageError")
        assert message in said


def test_a_refusal_is_one_message_without_a_traceback(kernel):
    error = kernel.attempt("%accel pin 9").error
    assert error["ename"] == "PinError"
    assert error["traceback"] == [f"PinError: {error['evalue']}"]


def test_help_has_examples_and_every_demo(kernel):
    assert "%accel verify" in kernel.run("%accel help").text
    assert "%accel pin 0,2" in kernel.run("%accel help pin").text
    assert ", ".join(simulations()) in kernel.run("%accel help demo").text


def test_the_command_line_leaves_a_kernel_its_own_words(kernel):
    kernel.attempt("%run -m accel_widget --version")
    assert "\n%accel pin 0,1\n" in kernel.refusal("%accel pin")


def test_bad_settings_are_rejected(kernel):
    for value in ("0", "-1", "float('nan')", "'fast'"):
        kernel.attempt(f"%config Accel.interval = {value}")
    kernel.run("%reload_ext accel_widget")
    assert kernel.run("%config Accel.interval").displays[0]["text/plain"] == "0.2"


def test_a_terminal_gets_text(machine):
    machine.nvidia(1)
    text = machine.python(
        "-m",
        "IPython",
        "--no-banner",
        "--HistoryManager.enabled=False",
        "-c",
        "%load_ext accel_widget\n%accel",
    )
    assert text.count("nvidia:0") == 1
    assert "<" not in text


def test_the_widget_comes_after_a_static_snapshot(kernel):
    for code in ("%accel", "import accel_widget; accel_widget.AccelWidget()"):
        static, live = kernel.run(code).displays
        assert "reload the page" in static["text/html"]
        assert "nvidia:3" in static["text/plain"]
        assert WIDGET_VIEW in live


FOOTPRINT = """(
    sum(thread.name == "accel_widget" for thread in __import__("threading").enumerate()),
    sum(len(get_ipython().events.callbacks[event]) for event in ("pre_run_cell", "post_run_cell")),
    sum("Accel" in type(item).__name__ for item in get_ipython().configurables),
    len(os.listdir("/proc/self/fd")),
)"""


@pytest.mark.slow
def test_rerunning_reloading_and_unloading_leak_nothing(machine, start_kernel):
    machine.nvidia(2)
    kernel = start_kernel(load=False)
    before = until(lambda: (first := kernel.value(FOOTPRINT)) == kernel.value(FOOTPRINT) and first)
    cell = "%load_ext accel_widget\n%accel pin 1\n%accel"
    widgets = [kernel.run(cell).widget]
    live = kernel.value(FOOTPRINT)
    widgets += [kernel.run(cell).widget for _ in range(3)]
    assert kernel.closed_widgets[1::2] == widgets[:-1]  # Each comes after its layout.
    for _ in range(2):
        kernel.run("%reload_ext accel_widget\n%accel")
    assert (kernel.value(FOOTPRINT)[:3], len(kernel.probes)) == (live[:3], 1)

    kernel.run("%unload_ext accel_widget")
    assert (kernel.value(FOOTPRINT)[:3], kernel.probes) == (before[:3], [])
    # ipykernel has a socket for each thread that sends, and collects them every ten seconds.
    assert until(lambda: kernel.value(FOOTPRINT)[3] <= before[3], 30)
    assert "not found" in kernel.refusal("%accel")
    assert kernel.variable() == "1"
    kernel.run("%load_ext accel_widget\n%accel unpin")
    assert kernel.variable() is None
