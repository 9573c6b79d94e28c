import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_widget.masking import shown_commands, split_command
from accel_widget.system.processes import connection_file, program, script


def shown_command(arguments, folder="/nowhere"):
    return shown_commands([split_command(arguments, str(folder))])[0]


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("-u train.py --lr 3e-4 --gpus=0,1 -j8 --offset -1 --fast", None),
        ("-m vllm.serve --config base.yaml --out=runs /usr", None),
        ("train.py --config absent.yaml --name hunter2 hunter2", "train.py --config … --name … …"),
        ("train.py -phunter2 -p hunter2 -u ada:hunter2", "train.py -p… -p … -u …"),
        ("train.py --token 1234 base.yaml --lr 1", "train.py --token … … --lr 1"),
        ("train.py --hf_token=1234 -password 1234 -p 1234", "train.py --hf_token=… -p… … -p …"),
        (
            "train.py --api-key -hunter2 --use_auth_token --lr 1",
            "train.py --api-key … --use_auth_token --lr 1",
        ),
        ("train.py --tokenizer runs --max_tokens=5 --keyframes 3", None),
        ("train.py +model.depth=4 SEED=1 db.key=1 name=x", "train.py +model.depth=4 SEED=1 db.key=… name=…"),
        ("train.py aHVudGVyMg== Hunter2=x 4111111111111111", "train.py … … …"),
        ("train.py LR 1 HUB.TOKEN 1234", "train.py … 1 … …"),
        ("-c \"connect('hunter2')\" -- x", "-c … -- …"),
    ],
)
def test_only_names_numbers_and_existing_paths_are_kept(line, shown, tmp_path):
    (tmp_path / "base.yaml").touch()
    (tmp_path / "runs").mkdir()
    assert shown_command(["/opt/bin/python", *shlex.split(line)], tmp_path) == f"python {shown or line}"


def test_the_runs_of_a_sweep_are_told_apart_without_their_values():
    lines = ["a --optim adam --name x", "a --optim sgd --name x", "a --optim adam --name x", "b --optim lion"]
    assert shown_commands([split_command(line.split(), "/nowhere") for line in lines]) == [
        "a --optim …1 --name …",
        "a --optim …2 --name …",
        "a --optim …1 --name …",
        "b --optim …",
    ]


def test_long_commands_keep_what_tells_them_apart():
    common = [word for n in range(60) for word in (f"--option-{n}", "1")]
    runs = [split_command(["a", *common, "--seed", seed, *common], "/nowhere") for seed in "12"]
    first, second = shown_commands(runs)
    assert (first[-10:], second[-10:], len(first) < 500) == ("… --seed 1", "… --seed 2", True)


@pytest.mark.parametrize(
    "line",
    [
        "--pw hunter2 --github-pat hunter2 --jwt hunter2 --cookie hunter2",
        "--creds hunter2 --api_tokens hunter2",
        "--auth me hunter2 --authcode hunter2 --private_key '-----BEGIN hunter2'",
        "--opts wandb.api_key hunter2 --env HF_TOKEN hunter2",
        "login hunter2",
        "--env=HF_TOKEN=hunter2 'a[0].token=x hunter2'",
        "--model_args pretrained=a,token=hunter2,dtype=bf16",
        """--config '{"api_keys": ["hunter2", "hunter2"]}' '{"credentials": {"a": "hunter2"}}'""",
        r"""--config '{"token": "a\"hunter2"}' '{"a": "{\"token\": \"hunter2\"}"}'""",
        """--gin "train.token = b'hunter2'" "run(['--token', 'hunter2'])" """,
        "--db 'host=a password=hunter2' 'AccountName=a;AccountKey=hunter2=='",
        "--db me:hunter2@tcp/runs redis://:hunter2@host https://host/a?code=hunter2",
        "-H 'Cookie: a=hunter2; b=hunter2'",
        """-c "a '--token' 'hunter2'" "a --token x'hunter2'" "a --token 'x --y hunter2'" """,
        "--notify https://example.com/hunter2 --user ada:hunter2",
    ],
)
def test_no_shape_of_a_secret_shows_in_arguments_or_in_a_title(line):
    assert "hunter2" not in shown_command(["python", *shlex.split(line)])
    assert "hunter2" not in shown_command([f"python {line}"])


@pytest.mark.parametrize(
    ("first", "name"),
    [
        ("/opt/text-generation-launcher", "text-generation-launcher"),
        ("VLLM::EngineCore_DP0", "VLLM::EngineCore_DP0"),
        ("python train.py --token hunter2", "python train.py"),
        ("text-generation-launcher hunter2", "text-generation-launcher"),
        ("a --key hunter2", "a"),
        ("a key=hunter2", "a"),
        ("a hunter2", "a"),
    ],
)
def test_the_name_of_a_process_that_has_set_its_title_has_no_arguments(first, name):
    assert program(first.rpartition("/")[2][:15], [first]) == name


def test_a_title_that_has_replaced_the_arguments_is_masked_too():
    assert shown_command(["vllm serve a/b --api-key hunter2 --port 1"]) == "vllm … … --api-key … --port 1"


@given(st.text("abc-_=:/@ \"'", max_size=12), st.sampled_from(["--token", "--name", "-x"]))
def test_no_text_shows_whatever_its_option(noise, option):
    value = f"Xx{noise}hunter2{noise}"
    assert "hunter2" not in shown_command(["python", "train.py", option, value, f"{option}={value}"])


@pytest.mark.parametrize(
    "argument",
    ["key" * 10**5, "-" * 10**6, "://" * 10**5, "--key-" * 10**5, "a" * 10**6, "a." * 10**5, "key " * 10**5],
    ids=lambda text: text[:6],
)
def test_a_huge_command_is_cut_short(argument):
    assert len(shown_command(["python", argument] * 5)) <= 500


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("/usr/bin/python3.11 -u runs/train.py --token x", "train.py"),
        ("python -X importtime -Wignore -um vllm.serve x", "vllm.serve"),
        ("python -c secret", None),
        ("python -uc secret", None),
        ("python - secret", None),
        ("python", None),
        ("ollama secret", None),
    ],
)
def test_the_script_is_all_that_a_snapshot_shows_of_the_arguments(line, name):
    assert script(line.split()) == name


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("python -m ipykernel_launcher -f /run/a.json", "/run/a.json"),
        ("python -m ipykernel_launcher --f=/run/kernel-v3a.json", "/run/kernel-v3a.json"),
        ("xpython -f /run/kernel-1.json", "/run/kernel-1.json"),
        ("python -m bash_kernel -f /run/kernel-1.json", "/run/kernel-1.json"),
        ("python train.py -f /run/kernel-1.json", None),
        ("python tune_kernel.py -f config.json", None),
    ],
)
def test_a_kernel_is_known_by_its_connection_file(line, file):
    assert connection_file(line.split()) == file
