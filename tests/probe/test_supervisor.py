import threading
import time

from accel_widget.probe.supervisor import Supervisor
from accel_widget.session.settings import Settings
from accel_widget.usage.recorder import Recorder

from rig import until


def test_only_the_last_frame_says_paused_when_the_pause_begins_during_a_frame():
    settings = Settings()
    settings.pause_after = 0.3
    supervisor, said = Supervisor(settings, Recorder(settings)), []

    def slow_frame():
        time.sleep(0.4)
        said.append(supervisor.paused)

    supervisor.listen(slow_frame, hardware=False)
    supervisor.touch()
    until(lambda: all(thread.name != "accel_widget" for thread in threading.enumerate()))
    assert (said.count(True), said[-1]) == (1, True)
