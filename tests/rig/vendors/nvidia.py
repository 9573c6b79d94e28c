from rig.kernel import START_CUDA

LIBRARIES = ("libnvidia-ml", "libcuda")


def idle(machine):
    machine.nvidia(2)
    return ["nvidia:0", "nvidia:1"]


def split(machine):
    """Two cards of two parts each."""
    machine.nvidia(2).split(0, [0, 1]).split(1, [0, 1])
    return ["nvidia:0.0", "nvidia:0.1", "nvidia:1.0", "nvidia:1.1"]


def start_on_last(machine):
    return START_CUDA


def fail_first(machine, fault):
    machine.fail("nvidia:0", fault)
