"""The `%accel` magic."""

from __future__ import annotations

import sys
from datetime import timedelta
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_magic, magics_class, needs_local_scope, no_var_expand
from IPython.display import display

from accel_widget.model import Device, Holder, PinError
from accel_widget.notes import Note
from accel_widget.pinning.amounts import SpellingError
from accel_widget.pinning.parse import spell
from accel_widget.probe.launch import EarlyProbes
from accel_widget.session.error_notes import ErrorNotes
from accel_widget.session.hooks import hooks_of
from accel_widget.session.kernel import session
from accel_widget.system import installation
from accel_widget.text.html import bundle, note_as_html
from accel_widget.ui import cell_magic, completion
from accel_widget.ui.arguments import expand, parse_line
from accel_widget.ui.table import info, snapshot_as_json
from accel_widget.ui.view import build_view


@magics_class
class AccelMagics(Magics):
    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._ipython = shell
        self.notes = ErrorNotes(shell, _show_note)
        # The widgets that each cell showed when it last ran, and which run that was.
        self._shown: dict[str, tuple[object, list[Any]]] = {}

    @no_var_expand
    @needs_local_scope
    @line_magic
    def accel(self, line: str, local_ns: dict[str, Any] | None = None) -> None:
        """Show this machine's accelerators, keep the notebook to some of them, and see what cells cost.

        %accel                            Live cards, with buttons that pin
        %accel info [--json]              One snapshot, as a table or as JSON
        %accel pin DEVICES                Make only these visible
            --force                         also outside the allocation
            --on-restart                    and again after a restart; if it is too late now, only then
        %accel pin auto                   Choose free devices
            -n 2                            this many
            --min-free 20GB                 or busy ones with this much room; also 20GiB, 20g, 50%
            --wait 10m                      wait this long for them
            --or-cpu                        carry on if the machine has no accelerator
        %accel unpin [--on-restart]       Restore the variables as they were
        %accel vars [--device D] [--json] What holds memory; D is an id or cpu
        %accel free [--outputs]           Release what can be released; --outputs drops Out[n] too
        %accel ps [--args] [--json]       Every holder, with its command and idle time
        %accel stop PID [--yes] [--kill]  Stop a holder of yours; it asks first
        %%accel                           As a cell's first line: run the cell, and say what it cost
        %accel history [--json|--csv]     What each cell cost, and a timeline
        %accel doctor [--json|--report]   Why your code does not see a device, and the fix
        %accel verify [--json]            Prove the figures and a pin on this hardware; uses a free device
        %accel cluster [--json]           Live cards for every node of the Ray or Dask cluster you joined
        %accel demo [MACHINE]             The cards on a simulated machine
        %accel help [COMMAND]             This text, or more about one command

        Pin in the first cell, before anything uses a device:

        %accel pin 1                      One device, by the index that the vendor's tool shows
        %accel pin 0,2                    Several; also 0-3, nvidia:1, a UUID's prefix or {variable}
        %accel pin all                    All that this kernel was given
        %accel pin none                   No device

        Settings: %config Accel
        """
        command, argument, options = parse_line(line)
        namespace = {**self._ipython.user_ns, **(local_ns or {})} if {"{", "$"} & set(line) else {}
        try:
            options = {name: expand(value, namespace, _spell_value) for name, value in options.items()}
            devices = expand(argument, namespace, _spell_pid if command == "stop" else spell)
            with installation.explaining_changes(PinError if "pin" in command else UsageError):
                self._run(command, devices, options)
        except SpellingError as error:
            raise UsageError(str(error)) from None

    def _run(self, command: str, argument: str, options: dict[str, str]) -> None:
        """The larger commands are imported when they are first used."""
        match command:
            case "":
                self._show_widget(_widget_for(None))
            case "demo":
                self._show_widget(_widget_for(argument or "nvidia"))
            case "cluster":
                from accel_widget.ui import cluster

                if "--json" in options:
                    cluster.print_as_json()
                else:
                    self._show_widget(cluster.open_widget())
            case "info" if "--json" in options:
                print(snapshot_as_json(session().refresh().snapshot))
            case "info":
                _show_table()
            case "pin":
                result = session().pin(
                    argument,
                    force="--force" in options,
                    on_restart="--on-restart" in options,
                    count=options.get("-n", 1),
                    min_free=options.get("--min-free"),
                    wait=options.get("--wait"),
                    or_cpu="--or-cpu" in options,
                )
                print(result.reply)
            case "unpin":
                print(session().unpin(on_restart="--on-restart" in options))
            case "vars":
                from accel_widget.ui.memory import show_variables

                show_variables(self._ipython, options.get("--device"), as_json="--json" in options)
            case "free":
                from accel_widget.ui.memory import free

                free(self._ipython, outputs="--outputs" in options)
            case "ps":
                _show_holders(as_json="--json" in options, whole_commands="--args" in options)
            case "stop":
                from accel_widget.ui.stopping import stop_from_cell

                stop_from_cell(self._ipython, argument, yes="--yes" in options, kill="--kill" in options)
            case "history":
                from accel_widget.ui.history import show_history

                show_history(as_json="--json" in options, as_csv="--csv" in options)
            case "doctor":
                from accel_widget.ui.doctor import consult

                consult(as_json="--json" in options, report="--report" in options)
            case "verify":
                installation.require_unchanged(UsageError)  # It would check another release.
                from accel_widget.ui.verify import show_verification

                show_verification(as_json="--json" in options)
            case "help":
                from accel_widget.ui.help import help_text

                print(help_text(argument, AccelMagics.accel.__doc__ or ""))

    def _show_widget(self, widget: Any) -> None:
        widget._ipython_display_()  # display() skips this method in the terminal of IPython 7.
        if hasattr(self._ipython, "kernel"):
            self._replace_earlier(widget)
        else:
            widget.close()  # A terminal shows only the text.

    def _replace_earlier(self, widget: Any) -> None:
        """Close what an earlier run of this cell showed."""
        request = self._ipython.parent_header or {}
        cell = request.get("metadata", {}).get("cellId") or request.get("content", {}).get("code", "")
        run = request.get("header", {}).get("msg_id")
        last_run, widgets = self._shown.get(cell, (run, []))
        while last_run != run and widgets:
            widgets.pop().close()
        self._shown[cell] = run, [*widgets, widget]


def _widget_for(demo: str | None) -> Any:
    # These imports take a tenth of a second, which `%accel info` does without.
    from accel_widget.session.demo import CLUSTER, DemoSession, demo_names, simulations
    from accel_widget.ui.widget import AccelWidget, DemoWidget

    if demo is None:
        return AccelWidget()
    if demo.lower() == CLUSTER:
        from accel_widget.ui.cluster import open_demo

        return open_demo()
    if simulation := simulations().get(demo.lower()):
        return DemoWidget(DemoSession(simulation))
    raise UsageError(f"There is no demo machine {demo!r}. There are: {', '.join(demo_names())}.")


def _show_table() -> None:
    display(bundle(info(build_view(session().refresh()))), raw=True)


def _show_holders(*, as_json: bool, whole_commands: bool) -> None:
    from accel_widget.ui import holders

    if as_json:
        holders.print_holders(as_json=True, whole_commands=whole_commands)
    else:
        display(bundle(holders.listing(*holders.look(whole_commands=whole_commands))), raw=True)


def _show_note(note: Note) -> None:
    display({"text/html": note_as_html(note.paragraphs()), "text/plain": str(note)}, raw=True)


def _spell_pid(value: object) -> str:
    return str(value.pid if isinstance(value, Holder) else value)


def _spell_value(value: object) -> str:
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}"
    return value.id if isinstance(value, Device) else str(value)


def load(shell: Any, probes: EarlyProbes) -> None:
    _unregister(shell)
    magics = AccelMagics(shell)
    shell.register_magics(magics)
    cell_magic.register(shell)
    completion.attach(shell)
    hooks_of(session()).attach(shell, probes)
    magics.notes.attach()  # After the hooks, so that the time to write a note is not the cell's.


def unload(shell: Any) -> None:
    if widgets := sys.modules.get("accel_widget.ui.live_widget"):
        widgets.close_all()
    session().leave_cluster()
    hooks_of(session()).detach()
    _unregister(shell)


def _unregister(shell: Any) -> None:
    shell.magics_manager.magics["line"].pop("accel", None)
    cell_magic.unregister(shell)
    completion.detach(shell)
    magics = shell.magics_manager.registry.pop(AccelMagics.__name__, None)
    if magics is not None:
        magics.notes.detach()
    if magics in shell.configurables:
        shell.configurables.remove(magics)
