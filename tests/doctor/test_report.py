import platform
import string
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accel_widget.demo.machine import DemoSession
from accel_widget.doctor.redaction import quote
from accel_widget.doctor.report import markdown
from accel_widget.frameworks import torch_xla
from accel_widget.model import Device, Finding, Memory, Snapshot
from accel_widget.pinning.choose import choose_named
from accel_widget.pinning.restore import restore
from accel_widget.pinning.saved import to_save
from accel_widget.text.advice import Advice, terminal
from accel_widget.text.outside import outside, quoted
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport

from rig.machine import uuid_of
from rig.records import Desk, nvidia

UUID = uuid_of("nvidia:0")
DEVICE = Device("nvidia:0", "nvidia", 0, name="NVIDIA H100 80GB HBM3", uuid=UUID)


def snapshot(*findings):
    return Snapshot("zeus-7.lab.example.org", 0.0, False, Memory(), (DEVICE,), findings)


def in_report(message, fix="Restart the kernel."):
    return markdown(snapshot(Finding("a", "error", message, fix)), (), {}).split("####")[1]


@pytest.mark.parametrize(
    ("text", "private"),
    [
        ("user MKowalski_2 is not in video", "kowalski"),
        ("held by bo.", "bo"),
        ("cannot resolve zeus-7.lab.example.org or ZEUS-7", "zeus example"),
        ("no /home/carol/thesis/libx.so: denied", "carol thesis"),
        ("[Errno 13] denied: '/Users/Ann Lee/tax returns'", "Ann Lee tax returns"),
        ("in /mnt/Big Secret Plan/env/x.so, sadly", "Big Secret Plan"),
        ("in /data/Acme Corp, Inc/venv/lib", "Acme Corp Inc venv"),
        (r"at C:\Users\Ann Lee\proj\x.dll", "Ann Lee proj"),
        (r"at 'C:\\Users\\dave\\x.dll' or \\files\share\y", "dave files share"),
        ("see ~erin/notes and ../payroll/x and clients/globex.csv", "erin notes payroll globex"),
        ("in /dev/shm/frank_cache and /opt/initech/lib/x.so", "frank initech"),
        ("[/home/gina/x]/home/hal/y", "gina hal"),
        ("from Q3 layoffs (draft) and merger", "layoffs draft merger"),
        ("open 'My Cure.ipynb' or other.ipynb", "Cure other"),
        ("fit_salaries holds it", "salaries"),
        ("python_umbrella has no module 'rank_staff' in rank_staff.py", "umbrella rank_staff"),
        ("from /dev/null:/home/ike/lib or /proc/7/root/home/jan", "ike jan"),
        ("has other copies, in wonka, /opt/big deal. It worked", "wonka deal"),
        ("cannot reach node17.corp.hooli.com", "node17 hooli"),
        ("opensesame and HF_TOKEN=hush, password: hunter2", "sesame hush hunter2"),
        ("refused hf_QuuxQuuxQuuxQuuxQuux and Bearer zork", "Quux zork"),
        ("while running python3 -m evaluate hunter2", "evaluate hunter2"),
        ("ran /srv/env/bin/python tune", "tune"),
        ("Command '['serve', 'hunter2']' returned 1", "serve hunter2"),
        ("said 'vllm serve hush --api-key hunter2'", "hush hunter2"),
        ("pid 7 (train.py hush hunter2)", "train hush hunter2"),
        (
            f"lost {UUID} ({UUID[4:].upper()}), GPU-8932f937, MIG-{UUID}/7/0",
            f"{UUID[4:12]} {UUID[-12:]} 8932f937",
        ),
        ("card 01P0-HL2080A0-15-TEST03-01-02-03 and 0x1f2e3d4c5b6a7988", "TEST03 1f2e3d"),
        (
            'Serial Number: ab12x, "serial": "cd34y", S/N ef56z, 1652922021234, AM24900234',
            "ab12 cd34 ef56 16529 AM249",
        ),
        ("https://ivy:pw@repo.corp/simple, jo@mail.corp, 10.1.2.3", "ivy pw corp jo 10.1"),
        ("to 34.120.7.9:443, 2001:db8::7334 or 00:11:22:33:44:55", "120 db8 22:33"),
        # No pattern could tell these from an error's own words.
        ("login failed for ada with Tr0ub4dor&3", "ada ub4dor"),
        ("rejected: correct horse battery staple", "correct horse battery staple"),
        ("auth=('ada', 'driver') or pin 482913", "ada driver 482913"),
        ("ValueError: swordfish", "swordfish"),
        ("rejected 12!34#56 and ^&$~", "12!34 ^&"),
        ("libcustomer_acme.so or librocket.so on nvidia-cuttlefish", "customer rocket cuttlefish"),
        ("in /env/site-packages/torch_acme/x.py or /srv/my-packages/torch/plans", "acme plans"),
        # A pattern of ours passes over the words in the middle.
        ("RESOURCE_EXHAUSTED: ada swordfish: Out of memory", "ada swordfish"),
    ],
)
def test_what_identifies_is_taken_out(text, private):
    clean = quote(text) + in_report(f"Importing torch fails: {outside(text)}")
    assert [word for word in private.split() if word.lower() not in text.lower()] == []
    assert [word for word in private.split() if word.lower() in clean.lower()] == [], clean


@pytest.mark.parametrize(
    "text",
    [
        "torch 2.10.0.dev20251101+cu130, nvidia:0 (sm_120), sm_80, sm_90.",
        "/dev/nvidia*, /dev/accel/accel0.",
        "OSError: /usr/lib/x86_64-linux-gnu/libcuda.so.1: file too short",
        "ImportError: libcudnn.so.9: cannot open shared object file: No such file or directory",
        "RuntimeError: CUDA error: CUBLAS_STATUS_NOT_INITIALIZED",
        "nvidia-curand-cu12==10.3.9.90",
        "RuntimeError: GET was unable to find an engine",
        "RuntimeError: cuDNN error: CUDNN_STATUS_NOT_INITIALIZED",
        "libtorch_cuda.so, libnvidia-ml.so.1, libcudnn_cnn.so.9, libamdhip64.so",
        "undefined symbol: _ZN3c106detail14torchCheckFailEPKcS2_",
    ],
)
def test_what_helps_is_kept(text):
    assert text in in_report(outside(text)).replace("\\*", "*")


def test_a_path_keeps_its_part_inside_a_framework_and_a_version_its_numbers():
    text = "/home/carol/env/lib/python3.11/site-packages/torch/lib/libc10.so: undefined symbol"
    assert quote(text) == "…/torch/lib/libc10.so: undefined symbol"
    assert quote("/env/site-packages/acme/x.so, torch 2.9.1+acme") == "…, torch 2.9.1…"


def test_a_long_library_path_keeps_its_order_and_its_public_parts():
    wheels = [f"/nvidia/{name}/lib" for name in ("cublas", "cudnn", "nccl") * 4]
    path = [*(f"/home/carol/env/lib/python3.11/site-packages{wheel}" for wheel in wheels), "/opt/carol"]
    shown = [*(f"…{wheel}" for wheel in wheels), "…"]
    before, after = (f"{':'.join(folders)}:/usr/local/cuda/lib64" for folders in (path, shown))
    command = terminal(f"export LD_LIBRARY_PATH={outside(before)}")
    assert f"export LD_LIBRARY_PATH={after}" in in_report("It fails.", Advice("Run:", command))


# Hypothesis takes seconds to list all of Unicode.
AROUND = st.text([*string.printable, *"\0éİß模\u202e\U000f0000"])


@settings(max_examples=100)
@given(AROUND, AROUND, st.sampled_from(["mkowalski", "zeus-7.lab.example.org", UUID, "merger"]))
def test_a_name_goes_whatever_stands_around_it(before, after, name):
    assert name not in quote(before + name + after)


@pytest.mark.parametrize("piece", ["a", "a/", "/a ", "' ", "A1-", "a. ", "--", ": ", ":/a", "a."])
def test_a_huge_text_is_cut_short(piece):
    assert len(in_report(outside(piece * 50_000))) < 10_000


def test_a_mask_shows_only_numbers_and_known_words_there_and_in_findings():
    launch = "0,skunkworks"
    finding = Finding(
        "mask.invalid", "warning", f"CUDA ignores {quoted(launch)} and {quoted('x|tiger')}.", "Correct it."
    )
    masks = {
        "CUDA_VISIBLE_DEVICES": "1,x|tiger,sn77a",
        "ONEAPI_DEVICE_SELECTOR": "level_zero:0,1",
        "JAX_PLATFORMS": "tpu,lynx",
        "TOKEN": "t",
    }
    text = markdown(snapshot(finding), (), masks)
    assert ("'0,…'" in text, "skunkworks" in text, "tiger" in text) == (True, False, False)
    assert "| CUDA_VISIBLE_DEVICES | '1,…,…' |" in text
    assert "| ONEAPI_DEVICE_SELECTOR | 'level_zero:0,1' |" in text
    assert "| JAX_PLATFORMS | 'tpu,…' |" in text
    assert "TOKEN" not in text


def test_a_path_an_address_and_a_builders_suffix_go_even_unmarked():
    said = "torch 2.9.1+acme, unlike 2.9.1+cu126, loads /home/carol/x.so from ann@corp and /dev/kfd."
    assert "torch 2.9.1…, unlike 2.9.1+cu126, loads … from … and /dev/kfd." in in_report(said)


@pytest.mark.parametrize("version", ["6.8.0-1015-acme", "6.8.0.acme", "6.8_acme", "6.8.0~acme", "6.8acme"])
def test_a_builders_suffix_goes_however_it_is_joined(version):
    found = snapshot(Finding("a", "error", f"torch {version} is too old.", "Upgrade it."))
    assert "acme" not in markdown(found, [DriverReport("amd", versions=(f"driver {version}",))], {})


@pytest.mark.parametrize("mask", [UUID, "0,skunkworks"])
def test_a_pin_that_was_not_restored_gives_no_mask_away(mask):
    before, after = Desk(nvidia()), Desk(nvidia(), CUDA_VISIBLE_DEVICES=mask)
    saved = to_save(choose_named(("1",), before.pins.active.update(before.reports)))
    after.pins.store._own = after.pins.store.own._replace(saved=(saved,))
    restore(after.pins, after.reports)
    (finding,) = after.pins.saved.unrestored.values()
    assert mask in finding.message
    assert mask[-10:] not in markdown(snapshot(finding), (), {})


def test_the_name_of_an_xla_plugin_goes():
    build = torch_xla.XlaBuild(
        "2.8.0", libtpu=False, libneuronxla=False, cuda=False, plugins=("SKUNKWORKS",), torch_gpu=None
    )
    text = markdown(snapshot(torch_xla._rejected("other", build)), (), {})
    assert ("one of CPU, TPU" in text, "SKUNKWORKS" in text) == (True, False)


def test_outside_text_cannot_end_its_own_mark():
    assert "swordfish" not in in_report(outside(f"{outside('a')[-1]} swordfish"))


@pytest.mark.parametrize(
    "vendor", [vendor for vendor in VENDORS.values() if vendor.variables], ids=lambda v: v.name
)
def test_no_vendors_finding_gives_a_variable_away(vendor):
    machine = DemoSession(next(iter(vendor.simulations.values()))).refresh()
    (report,) = (report for report in machine.probes.reports if report.vendor == vendor.name)
    values = [
        "skunkworks",
        "0,skunkworks",
        "1,0,skunkworks",
        "0:skunkworks",
        "level_zero:0;skunkworks:1",
        "0",
    ]
    names = [*vendor.variables, *vendor.software.variables]
    findings = []
    for pair, (one, other) in product(product(names, names), product(values, values)):
        environ = dict(zip(pair, (one, other), strict=True))
        findings += vendor.pinning.visibility(environ, report).findings
        findings += vendor.software.check_start(report, environ)
    telling = {finding for finding in findings if "skunkworks" in finding.message}
    assert telling
    assert "skunkworks" not in markdown(snapshot(*telling), (), {})


def test_a_report_has_versions_readings_and_fixes_and_no_names(machine, doctor):
    machine.nvidia(2).set("nvidia:0", used=2**33, load=97)
    holder = machine.start("/dev/nvidia0", notebook="/home/carol/cure.ipynb")
    machine.set("nvidia:0", compute=f"{holder}:{2**33}")
    said = f"mkowalski@{platform.node()} in {machine.notebooks}, cure, 1652922021234: python x hunter2"
    machine.torch(cuda="13.0", source=f"raise OSError({said!r})")
    result = doctor.run("--report", USER="mkowalski", CUDA_VISIBLE_DEVICES=f"{UUID},GPU-0badcafe")
    text = result.stdout
    assert (result.returncode, text.splitlines()[0]) == (1, "### accel-widget doctor")
    for part in (
        "`framework.import-fails`",
        "`mask.invalid`",
        "--index-url https://download.pytorch.org/whl/cu126",
        "| torch | 2.9.1 (CUDA 13.0) |",
        "| NVIDIA | driver 550.90.07, CUDA 12.4 |",
        "HBM3 | busy | yes | cuda:0 | 8.0 GiB of 79.6 GiB | 97% | 30 °C | 72 W | 1 |",
    ):
        assert part in text
    private = (
        "mkowalski",
        f"@{platform.node()}",
        machine.root.parent.name,
        ", cure",
        "carol",
        "165292",
        "hunter2",
    )
    assert [word for word in (*private, UUID[4:12], "0badcafe") if word in text] == []
