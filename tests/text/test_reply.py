"""A reply in text and on a page. A command is drawn alone, as code."""

import pickle
import re

from accel_widget import PinError
from accel_widget.failures.note import Note
from accel_widget.model import Finding
from accel_widget.text.advice import Advice, accel, python, terminal
from accel_widget.text.html import as_html, note_as_html
from accel_widget.text.reply import Column, Row, Table, as_text
from accel_widget.wording import with_fixes

LOOK = Advice("Look:", terminal("sudo dmesg | grep <x>"), terminal("nvidia-smi"))
FIRST = Finding("a.b", "error", "It is down.", LOOK)
SECOND = Finding("a.c", "warning", "It is hot.", "Cool it.")


def test_a_finding_has_its_advice_as_the_text_that_the_docs_promise():
    assert FIRST.fix == "Look:\nsudo dmesg | grep <x>\nnvidia-smi"
    assert (FIRST.command, SECOND.command) == ("sudo dmesg | grep <x>\nnvidia-smi", None)


def test_nothing_follows_a_command_on_its_line():
    assert as_text(with_fixes([SECOND, FIRST, SECOND])).split("\n") == [
        "It is hot. Cool it. It is down. Look:",
        "sudo dmesg | grep <x>",
        "nvidia-smi",
        "It is hot. Cool it.",
    ]


def test_a_note_has_each_command_as_escaped_code():
    note = Note("No.", with_fixes([FIRST, SECOND]), (Advice("Or:", python("a `b`\nc")),))
    assert re.findall("<br><code[^>]*>(.*?)</code>", note_as_html(note.paragraphs())) == [
        "sudo dmesg | grep &lt;x&gt;",
        "nvidia-smi",
        "a `b`\ufffdc",
    ]


def test_a_line_break_from_outside_adds_no_command():
    assert as_text(["Held by a:\nrm -r b"]) == "Held by a:\ufffdrm -r b"


def test_columns_line_up_behind_wide_letters_and_accents():
    rows = [Row(["模型", "1"], below=["more"]), Row(["e\u0301", "1000"])]
    table = Table([Column("A"), Column("B", is_figure=True)], rows)
    assert as_text([table]).split("\n") == ["A        B", "模型     1", "      more", "e\u0301     1000"]


def test_a_cell_stays_text_on_a_page():
    assert "&lt;b&gt;</td>" in as_html([Table([Column("A")], [Row(["<b>"])])])


def test_a_refusal_can_cross_from_a_worker_process():
    error = pickle.loads(pickle.dumps(PinError("No.", Advice("Try:", accel("info")))))
    assert str(error) == "No.\nTry:\n%accel info"
