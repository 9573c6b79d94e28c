"""What crosses from a node to the kernel."""

import pytest

from accel_widget.cluster.reading import decode_reading, encode_reading

from rig.engine import reading


@pytest.mark.parametrize(
    ("sent", "shown"),
    [
        ("actor A · B × 2", "actor A · B × 2"),
        ("actor 訓練", "actor 訓練"),
        ("actor \x1b[2J", "actor \ufffd[2J"),
        ("actor ·\u202e", "actor ·\ufffd"),
        ("actor \x7f", "actor \ufffd"),
        ("actor \\u00b7\n", "actor \\u00b7\ufffd"),
    ],
)
def test_a_name_is_made_safe_to_print_wherever_it_stands(sent, shown):
    arrived = decode_reading(encode_reading(reading(0, actor=sent)))
    use = arrived.uses["nvidia:0"]
    assert use.assigned_to == (shown,)
    assert use.shares[0]["title"] == shown
    assert arrived.snapshot.devices[0].holders[0].name == shown
