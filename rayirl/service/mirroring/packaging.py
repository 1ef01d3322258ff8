"""The files that make a model folder an MLflow model, with what it takes to serve it."""

import base64
import hashlib
import io
import json
import os
import platform
import shutil
import zipfile
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rayirl.core.catalogue import ALGORITHMS
from rayirl.envs.spec import SHIPPED, EnvSpec, modules_in
from rayirl.io import storage
from rayirl.service.mirroring.signature import signature_of
from rayirl.service.mirroring.user_code import source_files
from rayirl.version import __version__

PACKAGE = Path(__file__).parents[2]
CODE = "code"
"""The folder with a copy of the user's modules, for a model that is built on a class of theirs."""
SERVING = [
    *("cloudpickle", "gymnasium", "jinja2", "joblib", "matplotlib", "mlflow", "numba", "numpy"),
    *("packaging", "pandas", "pillow", "psutil", "pyarrow", "pydantic", "rich", "ruamel.yaml"),
    *(
        "safetensors",
        "scikit-learn",
        "scipy",
        "sqlalchemy",
        "threadpoolctl",
        "torch",
        "typer",
        "zuko",
    ),
]
"""rayirl's requirements except Ray, which a model does not need."""


def add_mlflow_files(folder: Path, run_id: str) -> None:
    """Add MLmodel, the pinned requirements, and rayirl itself as a wheel, to a model's folder.

    The YAML files are written as JSON, which is valid YAML. The wheel is found by `--find-links`,
    which unlike a path to it is relative to requirements.txt. Its version has a local part
    (`+...`), which no public index can hold, so pip cannot install another package named rayirl.
    """
    python, (own_version, wheel) = platform.python_version(), _own_wheel()
    pins = [f"{name}=={version(name).partition('+')[0]}" for name in SERVING]
    envs = {"virtualenv": "python_env.yaml", "conda": "conda.yaml"}
    flavor = {"loader_module": "rayirl.pyfunc", "python_version": python, "env": envs}
    description = storage.read_json(folder / storage.MODEL_FILE)
    flavor |= {"code": CODE} if _copy_user_code(description, folder / CODE) else {}
    needs = ["-r requirements.txt"]
    conda = [f"python={python}", "pip", {"pip": needs}]
    model: dict[str, Any] = {"artifact_path": "model", "run_id": run_id}
    model["flavors"] = {"python_function": flavor}
    if signature := signature_of(description):
        model["signature"] = signature
    files = {
        "MLmodel": model,
        "python_env.yaml": {"python": python, "build_dependencies": ["pip"], "dependencies": needs},
        "conda.yaml": {"name": "rayirl", "channels": ["conda-forge"], "dependencies": conda},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=2))
    requirements = ["--find-links wheels", f"rayirl=={own_version}", *pins]
    (folder / "requirements.txt").write_text("\n".join(requirements) + "\n")
    (folder / "wheels").mkdir()
    (folder / f"wheels/rayirl-{own_version}-py3-none-any.whl").write_bytes(wheel)


def _copy_user_code(description: dict[str, Any], target: Path) -> bool:
    """Copy the user's modules that a model needs into `target`. Return whether there are any."""
    if not description.get("env"):
        return False
    name, env = description["algorithm"], EnvSpec.parse(description["env"])
    if name in ALGORITHMS:
        modules = modules_in(ALGORITHMS[name].params.parse(description["params"]).user_class())
    else:  # A plug-in makes its env when it is loaded.
        modules = modules_in([name, description["env"]])
    project = Path(env.folder) if env.folder and SHIPPED not in os.environ else Path.cwd()
    files = source_files(modules, [project, *map(Path, env.search_path)])
    for relative, file in files.items():
        (target / relative).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target / relative)
    return bool(files)


@cache
def _own_wheel() -> tuple[str, bytes]:
    """Build a wheel of the running package. Return its version, with a digest, and its bytes."""
    paths = (path for path in sorted(PACKAGE.rglob("*")) if "__pycache__" not in path.parts)
    files = {str(p.relative_to(PACKAGE.parent)): p.read_bytes() for p in paths if p.is_file()}
    own_version = f"{__version__}+g{hashlib.sha256(b''.join(files.values())).hexdigest()[:10]}"
    info = f"rayirl-{own_version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: rayirl\nVersion: {own_version}\n"
    files[f"{info}/METADATA"] = metadata.encode()
    files[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    listed = [f"{name},sha256={_digest(data)},{len(data)}" for name, data in files.items()]
    files[f"{info}/RECORD"] = "\n".join([*listed, f"{info}/RECORD,,\n"]).encode()
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in files.items():
            wheel.writestr(name, data)
    return own_version, archive.getvalue()


def _digest(data: bytes) -> str:
    """Return a file's hash in the form that a wheel's RECORD takes."""
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
