"""What gVisor shows of itself. tests/runtimes/test_gvisor.py runs the real one."""


def as_gvisor(machine):
    machine.contain()
    machine.write("/proc/version", "Linux version 4.4.0 #1 SMP Sun Jan 10 15:06:54 PST 2016\n")
    return machine
