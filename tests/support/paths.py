from pathlib import Path

SUPPORT = Path(__file__).parent
STORED = SUPPORT.parent / "stored"
ROOT = SUPPORT.parents[1]
