"""A job's entry script. It checks that rayirl's requirements are installed before importing it."""

import json
import sys
from importlib.metadata import version
from pathlib import Path


def is_installed(requirement: str) -> bool:
    try:
        from packaging.requirements import Requirement

        wanted = Requirement(requirement)
        return wanted.specifier.contains(version(wanted.name), prereleases=True)
    except ImportError:
        return False


if __name__ == "__main__":
    folder = Path(__file__).parent
    requirements = json.loads((folder / "request.json").read_text())["requirements"]
    if missing := [each for each in requirements if not is_installed(each)]:
        print(
            f"Error: the cluster's Python, {sys.executable}, lacks packages that rayirl needs. Add "
            f"them to its image, or to the experiment: runtime: {{pip: {json.dumps(missing)}}}"
        )
        sys.exit(2)

    from rayirl.cli.main import main

    main(["drive", str(folder)])
