"""`make benchmark` runs `speed`; `make benchmark ARGS="papers scale"` runs others."""

import subprocess
import sys

OF_ACCURACY = "papers", "misvm", "baselines", "trust", "boxes", "real_boxes"
BENCHMARKS = ("speed", "scale", "index", "inputs", *OF_ACCURACY)

names = sys.argv[1:] or ["speed"]
if set(names) - set(BENCHMARKS):
    sys.exit(f"Choose among: {', '.join(BENCHMARKS)}.")
sys.exit(max([subprocess.call([sys.executable, "-m", f"benchmarks.{name}"]) for name in names]))
