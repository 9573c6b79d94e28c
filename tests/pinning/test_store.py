import errno
import fcntl
import json
import os
import platform
import threading
import time
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_widget.model import PinError
from accel_widget.pinning import store as module
from accel_widget.pinning.auto import until_it_fits
from accel_widget.pinning.identity import DeviceIdentity
from accel_widget.pinning.record import KernelRecord, SavedPin, decode, encode
from accel_widget.pinning.request import AutoRequest
from accel_widget.pinning.store import Folders, LockHeldError, Store, folders_for
from accel_widget.system import processes

from rig.records import Desk, gpu, nvidia

# As version 1 was written. Every later release must read this text whole.
VERSION_1 = """{"version": 1, "pid": 4121, "birth": 99, "notebook": "a.ipynb",
"claims": [{"id": "nvidia:1", "uuid": "GPU-1", "pci": "0000:19:00.0"}],
"last_choice": [{"id": "tpu:0", "uuid": null, "pci": null}],
"saved": [{"vendor": "nvidia", "devices": [{"id": "nvidia:1", "uuid": "GPU-1", "pci": "0000:19:00.0"}],
"force": true, "layout": {"A": "1"}}]}"""
MARK = DeviceIdentity("nvidia:1", "GPU-1", "0000:19:00.0")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "records").mkdir(0o700)
    return tmp_path / "records"


def test_version_1_opens_whole():
    record = KernelRecord(
        4121,
        99,
        "a.ipynb",
        (MARK,),
        (DeviceIdentity("tpu:0", None, None),),
        (SavedPin("nvidia", (MARK,), True, {"A": "1"}),),
        lasting_claims=(MARK,),
    )
    assert decode(VERSION_1) == decode(encode(record)) == record


@pytest.mark.slow
@given(
    st.sampled_from(list(json.loads(VERSION_1))),
    st.recursive(st.none() | st.integers() | st.text(), st.lists),
)
def test_any_damage_gives_a_record_or_a_value_error(field, value):
    try:
        assert decode(json.dumps({**json.loads(VERSION_1), field: value})).pid is not None
    except ValueError as error:
        assert "damaged" in str(error) or "later release" in str(error)  # noqa: PT017


def test_a_claim_lapses_with_its_process_even_if_the_pid_is_used_again(folder, machine):
    pid = machine.start()
    other = KernelRecord(pid, processes.birth(pid), claims=(MARK,))
    (folder / "process-1.json").write_text(encode(other))
    (folder / "process-2.json").write_text(encode(other._replace(birth=other.birth - 1)))
    assert Store(Folders((folder,))).others() == [other]


def test_tidying_keeps_what_a_restart_or_a_later_release_needs(folder):
    for name in ("process-4121.json", "kernel-ended.json", "kernel-old.json"):
        (folder / name).write_text(VERSION_1)
    (folder / "kernel-newer.json").write_text('{"version": 2}')
    (folder / "kernel-torn.json").write_bytes(b"\xff{")
    os.utime(folder / "kernel-old.json", (0, 0))
    store = Store(Folders((folder,)))
    store.tidy()
    assert sorted(os.listdir(folder)) == ["ended", "kernel-newer.json", "kernel-torn.unread"]
    assert os.listdir(folder / "ended") == ["kernel-ended.json"]
    (warning,) = store.take_warnings()
    assert "kernel-torn.json is ignored" in warning


def test_a_folder_that_others_can_write_is_not_trusted(folder, machine):
    pid = machine.start()
    (folder / "process-1.json").write_text(encode(KernelRecord(pid, processes.birth(pid), claims=(MARK,))))
    folder.chmod(0o777)
    store = Store(Folders((folder,)))
    assert (store.others(), store.write(store.own)) == ([], False)
    assert "not this user's alone" in store.take_warnings()[0]


def test_the_lock_has_a_deadline(folder, monkeypatch):
    monkeypatch.setattr(module, "_LOCK_WAIT", 0.1)
    store = Store(Folders((folder,)))
    with (folder / "lock").open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with pytest.raises(LockHeldError, match="may be suspended"), store.locked():
            pass
        desk = Desk(nvidia())
        desk.pins.store = store
        with pytest.raises(PinError, match=r"(?s)may be suspended.*\nAdd --wait 10m to wait\.$"):
            until_it_fits(lambda: desk.pin("auto"), AutoRequest(), 1)
        assert desk.environ == {}
    with store.locked():
        assert store.failure is None


@pytest.mark.slow
def test_a_queue_for_the_lock_that_moves_is_waited_out(folder, monkeypatch):
    monkeypatch.setattr(module, "_LOCK_WAIT", 1.0)
    store = Store(Folders((folder,)))
    with (folder / "lock").open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)

        def change_hands():
            for _ in range(40):
                os.utime(folder / "lock")
                time.sleep(0.05)
            fcntl.flock(held, fcntl.LOCK_UN)

        others = threading.Thread(target=change_hands)
        others.start()
        with store.locked():
            others.join()
            assert store.take_warnings() == ()


def test_devices_that_share_an_address_are_told_apart_by_id():
    chips = [replace(gpu(index, bus=1).device, uuid=None) for index in range(2)]
    assert DeviceIdentity("nvidia:1", None, chips[0].pci).find(chips) is chips[1]
    assert DeviceIdentity("nvidia:1", None, "0000:99:00.0").find(chips) is None


def claim_in(folder, pid, **fields):
    record = KernelRecord(pid, processes.birth(pid), claims=(MARK,))._replace(**fields)
    folder.mkdir(0o700, exist_ok=True)
    (folder / f"process-{pid}.json").write_text(encode(record))
    return record


def test_the_folders_do_not_depend_on_tmpdir_and_differ_between_hosts(monkeypatch):
    common = folders_for({}).common
    for temporary in ("/scratch/job-1", "relative", ""):
        assert folders_for({"TMPDIR": temporary}).common == common
    monkeypatch.setattr(platform, "node", lambda: "another")
    assert not set(folders_for({}).common) & set(common)


def test_claims_are_read_from_every_folder_and_chosen_under_every_lock(tmp_path, machine, monkeypatch):
    folders = Folders((tmp_path / "tmp", tmp_path / "home"), tmp_path / "earlier")
    claims = [claim_in(folder, machine.start()) for folder in (*folders.common, folders.earlier)]
    assert Store(folders).others() == claims
    monkeypatch.setattr(module, "_LOCK_WAIT", 0.1)
    with Store(Folders(folders.common[1:])).locked(), pytest.raises(LockHeldError), Store(folders).locked():
        pass


def test_a_record_that_the_first_folder_has_no_space_for_moves_to_the_next(tmp_path):
    first, second = tmp_path / "tmp", tmp_path / "home"
    store = Store(Folders((first, second)))
    store.write(store.own)
    (file,) = first.iterdir()
    file.with_suffix(f".{os.getpid()}.draft").symlink_to("/dev/full")
    assert (store.write(store.own._replace(claims=(MARK,))), store.take_warnings()) == (True, ())
    assert (list(first.iterdir()), decode((second / file.name).read_text()).claims) == ([], (MARK,))


def test_a_file_system_without_locks_cannot_keep_claims(folder, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    store = Store(Folders((folder,)))
    with store.locked():
        assert store.write(store.own)
    assert "No locks available" in store.failure


def test_the_record_of_another_container_is_neither_a_claim_nor_removed(folder):
    claim_in(folder, 1, birth=-1, pid_space="another container")
    store = Store(Folders((folder,)))
    store.tidy()
    assert (store.others(), os.listdir(folder)) == ([], ["process-1.json"])
