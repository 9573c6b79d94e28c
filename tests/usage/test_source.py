import pytest

from accel_widget.usage.source import first_line


@pytest.mark.parametrize(
    ("cell", "shown"),
    [
        ("%env HF_TOKEN=hf_abc", "%env HF_TOKEN=…"),
        ("!huggingface-cli upload --token abc", "!huggingface-cli upload --token …"),
        ("key = 'sk-abc'", "key = '…'"),
        ('api_key: str = "abc"', 'api_key: str = "…"'),
        ('os.environ["WANDB_API_KEY"] = "abc"', 'os.environ["WANDB_API_KEY"] = "…"'),
        ('login("abc")', 'login("…")'),
        ('connect(user="ada", password="abc")', 'connect(user="ada", password="…")'),
        ("!git clone https://ada:abc@example.com/x", "!git clone https://…@example.com/x"),
        (f"client = Client('hf_{'aB' * 17}')", "client = Client('hf_…')"),
    ],
)
def test_what_looks_like_a_secret_is_left_out(cell, shown):
    assert first_line(cell) == shown


@pytest.mark.parametrize(
    "line",
    [
        'tokenizer = AutoTokenizer.from_pretrained("meta-llama/Meta-Llama-3-8B-Instruct")',
        "model = AutoModelForSequenceClassification.from_pretrained(name, token=token)",
        "%env CUDA_VISIBLE_DEVICES=1",
    ],
)
def test_ordinary_code_stays_whole(line):
    assert first_line(f"%%accel\n\n{line}\nmore()") == line


def test_a_line_is_bounded_and_cannot_steer_a_terminal():
    assert first_line("\x1b[2J" + "x " * 10**6) == ("\ufffd[2J" + "x " * 58).rstrip()
