"""`%accel verify` and `accel-widget verify`."""

from __future__ import annotations

import sys
from collections import Counter
from json import dumps

from accel_widget.system import installation
from accel_widget.text.reply import MistakeError
from accel_widget.verify.run import run_checks
from accel_widget.verify.trial import Check

_NOTICE = (
    "verify will use one free device of each vendor, if there is one, in a separate process.\n"
    "It leaves busy devices alone, and takes up to about a minute."
)
_FIELDS = ("name", "device", "result", "detail")


def verify(*, json: bool = False) -> int:
    installation.require_unchanged(MistakeError)  # It would check another release.
    checks: list[Check] = []

    def tell(check: Check) -> None:
        checks.append(check)
        if not json:
            print(f"{check.result:4}  {check.name:13}  {check.device or '':10}  {check.detail}", flush=True)

    print(_NOTICE if json else f"{_NOTICE}\n", file=sys.stderr if json else sys.stdout, flush=True)
    run_checks(tell)
    counts = Counter(check.result for check in checks)
    if json:
        rows = [{field: getattr(check, field) for field in _FIELDS} for check in checks]
        print(dumps({"schema": 1, "checks": rows}, indent=2))
    else:
        print(f"\n{counts['pass']} passed, {counts['fail']} failed, {counts['skip']} skipped.")
    return int(counts["fail"] > 0)
