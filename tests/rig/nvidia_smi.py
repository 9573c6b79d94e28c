"""A stand-in nvidia-smi. It prints the file for its arguments, or else what the stand-in NVML was given."""

import os
import sys

root, arguments = os.environ["ACCEL_WIDGET_TEST_ROOT"], " ".join(sys.argv[1:])
with open(f"{root}/driver") as file:
    values = dict(line.rstrip("\n").split("=", 1) for line in reversed(file.readlines()))
gpus = [f"nvidia:{index}" for index in range(int(values["nvidia.count"]))]


def slices(gpu):
    return [f"{gpu}.{slot}" for slot in range(7) if f"{gpu}.{slot}.uuid" in values]


def tags(**contents):
    return "".join(f"<{tag}>{content}</{tag}>\n" for tag, content in contents.items())


def figure(key, unit, scale=1):
    return f"{int(values[key]) / scale:.{2 * (unit == 'W')}f} {unit}" if key in values else "N/A"


def memory(device):
    if f"{device}.total" not in values:
        return tags(total="N/A", used="N/A", free="N/A")
    total, reserved, used = (int(values.get(f"{device}.{k}", 0)) >> 20 for k in ("total", "reserved", "used"))
    return tags(total=f"{total} MiB", used=f"{used} MiB", free=f"{total - reserved - used} MiB")


def place(device):
    gpu_instance, compute_instance = (values.get(f"{device}.{key}", "N/A") for key in ("gi", "ci"))
    return tags(gpu_instance_id=gpu_instance, compute_instance_id=compute_instance)


def described(gpu):
    processes = (
        tags(process_info=place(device) + tags(pid=entry.partition(":")[0], type=kind[0].upper()))
        for device in (gpu, *slices(gpu))
        for kind in ("compute", "graphics")
        for entry in values.get(f"{device}.{kind}", "").split()
    )
    parts = (
        tags(mig_device=place(part) + tags(index=position, fb_memory_usage=memory(part)))
        for position, part in enumerate(slices(gpu))
    )
    power = tags(
        instant_power_draw=figure(f"{gpu}.power", "W", 1000),
        current_power_limit=figure(f"{gpu}.limit", "W", 1000),
    )
    body = tags(
        product_name=values[f"{gpu}.name"],
        uuid=values[f"{gpu}.uuid"],
        mig_mode=tags(current_mig="Enabled" if slices(gpu) else "N/A"),
        mig_devices="".join(parts),
        fb_memory_usage=memory(gpu),
        utilization=tags(gpu_util=figure(f"{gpu}.load", "%")),
        temperature=tags(gpu_temp=figure(f"{gpu}.temperature", "C")),
        gpu_power_readings=power,
        processes="".join(processes),
    )
    return f'<gpu id="{values[f"{gpu}.pci"]}">{body}</gpu>'


if os.path.exists(fixed := f"{root}/nvidia-smi/{arguments}"):
    with open(fixed) as file:
        sys.stdout.write(file.read())
elif arguments == "-L":
    for index, gpu in enumerate(gpus):
        print(f"GPU {index}: {values[f'{gpu}.name']} (UUID: {values[f'{gpu}.uuid']})")
        for position, part in enumerate(slices(gpu)):
            print(f"  MIG 1g.10gb     Device  {position}: (UUID: {values[f'{part}.uuid']})")
elif arguments == "-q -x":
    print(tags(nvidia_smi_log="".join(map(described, gpus))))
else:
    sys.exit(f"The stand-in does not know {arguments}")
