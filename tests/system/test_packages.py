import json

import pytest

HOME = "Home-page: https://github.com/huggingface/{}"
ASK = (
    "import accel_widget as a, sys, json; print(json.dumps([a.package_available('datasets'),"
    "a.package_available('datasets', 'huggingface'), a.training_available()]))"
)


def install(machine, name, *headers):
    files = {f"{name}/__init__.py": "raise SystemExit('imported')"}
    return machine.package(name, "1.0", *(header.format(name) for header in headers), files=files)


def answers(machine):
    return json.loads(machine.python("-c", ASK))


@pytest.mark.parametrize(
    ("header", "is_theirs"),
    [
        (HOME, True),
        ("Project-URL: Source, https://GitHub.com/HuggingFace/{}.git", True),
        ("Project-URL: Documentation, https://huggingface.co/docs/{}", True),
        ("Home-page: https://github.com/not-huggingface/{}", False),
        ("Home-page: https://github.com/someone/huggingface", False),
        ("Home-page: https://huggingface.co/someone/{}", False),
        ("Home-page: https://[broken", False),
        ("Project-URL: Inspired by, https://github.com/huggingface/{}", False),
        ("Summary: for huggingface", False),
    ],
)
def test_a_namesake_is_told_by_its_address(machine, header, is_theirs):
    install(install(machine, "accelerate", HOME), "datasets", header)
    assert answers(machine) == [True, is_theirs, is_theirs]


def test_a_local_folder_is_no_package_and_hides_one_only_as_python_lets_it(machine):
    (machine.notebooks / "datasets").mkdir()
    assert answers(machine) == [False, False, False]
    install(machine, "datasets", HOME)
    assert answers(machine) == [True, True, False]
    (machine.notebooks / "datasets/__init__.py").write_text("raise SystemExit('imported')")
    assert answers(machine) == [False, False, False]


@pytest.mark.parametrize("arguments", [("",), ("../x",), (None,), ("pytest", "")])
def test_a_name_that_is_none_is_an_error(arguments):
    from accel_widget import package_available

    with pytest.raises(ValueError, match=r"name"):
        package_available(*arguments)
