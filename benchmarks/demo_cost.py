"""The wall time of the demo sweep, and the peak memory of a trial's process.

python benchmarks/demo_cost.py
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil
from common import HERE, header, row

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, "-m", "rayirl", "run", HERE.parent / "tune_configs/demo.yaml"]
        began, peak = time.monotonic(), 0
        sweep = psutil.Popen(
            command, env=os.environ | {"RAYIRL_HOME": home}, stdout=subprocess.DEVNULL
        )
        while sweep.poll() is None:
            with suppress(psutil.Error):
                for child in sweep.children(recursive=True):
                    if child.name().startswith("ray::Trial"):
                        peak = max(peak, child.memory_info().rss)
            time.sleep(0.5)
    header("Demo sweep", "Measured")
    row("Wall time", f"{time.monotonic() - began:.0f} s")
    row("Largest resident memory of a trial's process", f"{peak / 1e6:.0f} MB")
    sys.exit(sweep.returncode)
