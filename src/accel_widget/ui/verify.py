"""`%accel verify` and `accel-widget verify`."""

from __future__ import annotations

import json
import sys
from collections import Counter

from accel_widget.verify.run import verify
from accel_widget.verify.trial import Check

_NOTICE = (
    "verify will use one free device of each vendor, if there is one, in a separate process.\n"
    "It leaves busy devices alone, and takes up to about a minute."
)
_FIELDS = ("name", "device", "result", "detail")


def show_verification(*, as_json: bool) -> bool:
    """Run the checks and print them. False if one failed."""
    checks: list[Check] = []

    def tell(check: Check) -> None:
        checks.append(check)
        if not as_json:
            print(f"{check.result:4}  {check.name:13}  {check.device or '':10}  {check.detail}", flush=True)

    print(_NOTICE if as_json else f"{_NOTICE}\n", file=sys.stderr if as_json else sys.stdout, flush=True)
    verify(tell)
    counts = Counter(check.result for check in checks)
    if as_json:
        rows = [{field: getattr(check, field) for field in _FIELDS} for check in checks]
        print(json.dumps({"schema": 1, "checks": rows}, indent=2))
    else:
        print(f"\n{counts['pass']} passed, {counts['fail']} failed, {counts['skip']} skipped.")
    return not counts["fail"]
