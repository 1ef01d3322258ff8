"""The files that make a model folder an MLflow model, with what it takes to serve it."""

import base64
import hashlib
import io
import json
import platform
import zipfile
from functools import cache
from importlib.metadata import version
from pathlib import Path

from rayirl.version import __version__

PACKAGE = Path(__file__).parents[2]
SERVING = [
    *("cloudpickle", "gymnasium", "jinja2", "joblib", "matplotlib", "mlflow", "numba", "numpy"),
    *("packaging", "pandas", "psutil", "pyarrow", "pydantic", "rich", "ruamel.yaml"),
    *("safetensors", "scikit-learn", "scipy", "sqlalchemy", "torch", "typer", "zuko"),
]
"""rayirl's requirements but for Ray, which a model does not need."""


def add_mlflow_files(folder: Path, run_id: str) -> None:
    """Add MLmodel, the pinned requirements, and rayirl itself as a wheel. JSON is YAML too."""
    python, (own_version, wheel) = platform.python_version(), _own_wheel()
    pins = [f"{name}=={version(name).partition('+')[0]}" for name in SERVING]
    envs = {"virtualenv": "python_env.yaml", "conda": "conda.yaml"}
    flavor = {"loader_module": "rayirl.pyfunc", "python_version": python, "env": envs}
    needs = ["-r requirements.txt"]
    conda = [f"python={python}", "pip", {"pip": needs}]
    files = {
        "MLmodel": {
            "artifact_path": "model",
            "run_id": run_id,
            "flavors": {"python_function": flavor},
        },
        "python_env.yaml": {"python": python, "build_dependencies": ["pip"], "dependencies": needs},
        "conda.yaml": {"name": "rayirl", "channels": ["conda-forge"], "dependencies": conda},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=2))
    # Unlike a path to the wheel, --find-links is relative to this file. No public index can hold a
    # version with a plus, so no stranger's package of that name is installed.
    requirements = ["--find-links wheels", f"rayirl=={own_version}", *pins]
    (folder / "requirements.txt").write_text("\n".join(requirements) + "\n")
    (folder / "wheels").mkdir()
    (folder / f"wheels/rayirl-{own_version}-py3-none-any.whl").write_bytes(wheel)


@cache
def _own_wheel() -> tuple[str, bytes]:
    """The running package as a wheel, and its version, which ends in a digest of its files."""
    paths = (path for path in sorted(PACKAGE.rglob("*")) if "__pycache__" not in path.parts)
    files = {
        f"rayirl/{path.relative_to(PACKAGE)}": path.read_bytes() for path in paths if path.is_file()
    }
    own_version = f"{__version__}+g{hashlib.sha256(b''.join(files.values())).hexdigest()[:10]}"
    info = f"rayirl-{own_version}.dist-info"
    files[f"{info}/METADATA"] = (
        f"Metadata-Version: 2.1\nName: rayirl\nVersion: {own_version}\n".encode()
    )
    files[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    listed = [f"{name},sha256={_digest(data)},{len(data)}" for name, data in files.items()]
    files[f"{info}/RECORD"] = "\n".join([*listed, f"{info}/RECORD,,\n"]).encode()
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in files.items():
            wheel.writestr(name, data)
    return own_version, archive.getvalue()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
