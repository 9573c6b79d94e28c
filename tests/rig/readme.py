"""The README's first example, which a newcomer pastes whole."""

import re

from rig import CHECKOUT

_README = (CHECKOUT / "README.md").read_text(encoding="utf-8")
QUICKSTART = re.search(r"```python\n(.*?)```", _README, re.S)[1].splitlines()
