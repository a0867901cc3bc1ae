"""What a whole command costs: time, and the memory of each of its processes."""

import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

GIGABYTE = 2**30
SECONDS_BETWEEN_LOOKS = 0.5


@dataclass
class Cost:
    """Memory is the peak in GB, with mapped files."""

    seconds: float = 0
    cpu_seconds: float = 0
    workers_cpu_seconds: float = 0
    driver: float = 0
    worker: float = 0
    output: str = ""


def cost_of(*arguments: object) -> Cost:
    """The driver is the command's own process and the JVM, added together."""
    command = [sys.executable, "-m", "cmlmi_spark", *map(str, arguments)]
    cost, cpu_seconds, start = Cost(), {}, time.monotonic()
    running, workers = psutil.Popen(command, stdout=subprocess.PIPE, text=True), set()
    while True:
        try:
            cost.output = running.communicate(timeout=SECONDS_BETWEEN_LOOKS)[0]
            break
        except subprocess.TimeoutExpired:
            pass
        driver = 0.0
        with suppress(psutil.Error):
            for process in [running, *running.children(recursive=True)]:
                memory = process.memory_info()
                cpu_seconds[process.pid] = sum(process.cpu_times()[:2])
                if process is running or process.name() == "java":
                    workers.discard(process.pid)  # The JVM starts as a shell script.
                    driver += memory.rss / GIGABYTE
                else:
                    workers.add(process.pid)
                    cost.worker = max(cost.worker, memory.rss / GIGABYTE)
        cost.driver = max(cost.driver, driver)
    if running.returncode:
        sys.exit(f"cmlmi {arguments[0]} failed.")
    cost.seconds, cost.cpu_seconds = time.monotonic() - start, sum(cpu_seconds.values())
    cost.workers_cpu_seconds = sum(cpu_seconds[pid] for pid in workers)
    return cost
