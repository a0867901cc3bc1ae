"""`make benchmark` runs `versus`; `make benchmark ARGS="papers scale"` runs others."""

import subprocess
import sys

BENCHMARKS = (
    *(
        "speed",
        "steps",
        "papers",
        "misvm",
        "baselines",
        "precision",
        "trust",
        "checks",
        "answers",
        "review",
        "boxes",
        "ablation",
    ),
    *("shortlist", "scale", "index", "teaching", "live", "verdicts", "inputs", "limits"),
    *(
        "nights",
        "upkeep",
        "gallery",
        "thesaurus",
        "versus",
        "networks",
        "finding",
        "text",
        "records",
        "processors",
    ),
)

if __name__ == "__main__":
    names = sys.argv[1:] or ["versus"]
    if set(names) - set(BENCHMARKS):
        sys.exit(f"Choose among: {', '.join(BENCHMARKS)}.")
    sys.exit(max([subprocess.call([sys.executable, "-m", f"benchmarks.{name}"]) for name in names]))
