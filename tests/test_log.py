from accel_widget import log

LISTEN = """
import logging
records = []
handler = logging.Handler()
handler.emit = records.append
logging.getLogger("accel_widget").addHandler(handler)
logging.getLogger("accel_widget").setLevel(logging.DEBUG)
"""


def test_the_logger_hears_the_probes_stderr_and_what_either_process_carries_on_from(machine, start_kernel):
    machine.nvidia(1).fail("nvidia:0", 999, "nvmlDeviceGetPowerUsage")
    kernel = start_kernel(load=False)
    kernel.run(LISTEN)
    kernel.run("%load_ext accel_widget\n%accel info")
    kernel.run(
        "from accel_widget.vendors import VENDORS; VENDORS['nvidia'].pinning.torch_names = lambda *_: 1 / 0"
    )
    kernel.run("import sys, types; sys.modules['jax'] = types.ModuleType('jax')")
    said = kernel.value("' '.join(record.getMessage() for record in records)")
    for text in ("a driver's chatter on stderr", "NVMLError_Unknown", "ZeroDivisionError"):
        assert text in said
    assert kernel.value("{(record.levelname, record.exc_info) for record in records}") == {("DEBUG", None)}


def test_a_root_logger_at_debug_hears_nothing_from_us(caplog):
    with caplog.at_level("DEBUG"), log.suppress(OSError):
        raise OSError("routine")
    assert caplog.records == []


def test_the_users_own_error_does_not_reach_the_log_behind_ours(caplog):
    secret = "hunter" + "2"
    with caplog.at_level("DEBUG", "accel_widget"), log.suppress(OSError):
        raise OSError("ours") from ValueError(secret)
    assert ("OSError: ours" in caplog.text, secret in caplog.text) == (True, False)
