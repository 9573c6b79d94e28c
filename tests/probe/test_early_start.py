"""Probes start as the extension loads, and only the vendors that are present are imported."""

from pathlib import Path

from accel_widget.vendors import VENDORS

from rig import column, until


def has_driver(probe):
    return "libnvidia-ml" in Path(f"/proc/{probe.pid}/maps").read_text()


def test_with_no_record_the_probe_calls_no_driver_until_it_is_asked(machine, start_kernel):
    machine.nvidia(2)
    kernel = start_kernel("--Accel.record=False")
    (probe,) = kernel.probes
    assert until(lambda: probe.num_threads() == 2 and probe.status() == "sleeping")
    assert not has_driver(probe)
    assert column(kernel.snapshot(), "state") == ["free", "free"]
    assert (kernel.probes, has_driver(probe)) == ([probe], True)


def test_a_probe_that_is_never_asked_ends_at_the_pause(machine, start_kernel):
    machine.nvidia(1)
    kernel = start_kernel()
    kernel.run("%config Accel.pause_after = 0.2")
    assert until(lambda: not kernel.probes)


def test_a_library_path_that_is_set_after_loading_still_counts(machine, start_kernel):
    folder = machine.nvidia(1).env.pop("LD_LIBRARY_PATH")
    kernel = start_kernel()
    kernel.run(f"%env LD_LIBRARY_PATH={folder}")
    assert (column(kernel.snapshot(), "state"), len(kernel.probes)) == (["free"], 1)


def test_loading_again_leaves_one_probe(machine, start_kernel):
    machine.nvidia(1)
    kernel = start_kernel(load=False)
    kernel.snapshot()
    kernel.run("%load_ext accel_widget\n%reload_ext accel_widget\n%accel info")
    assert len(kernel.probes) == 1


def test_of_an_absent_vendor_only_the_test_for_its_presence_is_imported(machine, start_kernel):
    machine.nvidia(1).torch(cuda="12.4")
    kernel = start_kernel()
    kernel.run("%accel info\n%accel pin 0\n%accel")
    parts = kernel.value("[m.split('.') for m in sys.modules if m.startswith('accel_widget.vendors.')]")
    assert {name[2] for name in parts if len(name) > 3} & set(VENDORS) == {"nvidia"}


def test_a_library_that_is_installed_after_loading_is_found(machine, start_kernel):
    libraries, later = machine.nvidia(1).env["LD_LIBRARY_PATH"], machine.root / "later"
    kernel = start_kernel(LD_LIBRARY_PATH=str(later))
    until(lambda: kernel.probes[0].num_threads() == 2)
    later.symlink_to(libraries)
    assert column(kernel.snapshot(), "state") == ["free"]


def test_loading_needs_no_thread(machine, start_kernel):
    machine.nvidia(1)
    kernel = start_kernel("--Accel.record=False", load=False)
    kernel.run(
        "import threading; from unittest import mock\n"
        "with mock.patch.object(threading.Thread, 'start', side_effect=RuntimeError('no new thread')):\n"
        "    %load_ext accel_widget"
    )
    assert kernel.probes == []
    assert "Pinned nvidia:0" in kernel.run("%accel pin 0").text


def test_a_widget_made_without_the_extension_leaves_one_probe(machine, start_kernel):
    machine.nvidia(1)
    kernel = start_kernel(load=False)
    kernel.run("import accel_widget; widget = accel_widget.AccelWidget()")
    assert [probe.cmdline()[3] for probe in kernel.probes] == ["nvidia"]
