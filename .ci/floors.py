"""Check that each dependency is installed at the floor that pyproject.toml declares: python .ci/floors.py"""

import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


def main() -> int:
    extras = PROJECT["optional-dependencies"]
    lines = [line for extra in Requirement(*extras["all"]).extras for line in extras[extra]]
    untested = 0
    for needed in map(Requirement, [*PROJECT["dependencies"], *lines]):
        if needed.marker is None or needed.marker.evaluate():
            floors = [Version(bound.version) for bound in needed.specifier if bound.operator == ">="]
            if Version(version(needed.name)) not in floors:
                print(f"{needed} gave {version(needed.name)}. Make that its floor.")
                untested += 1
    return int(untested > 0)


if __name__ == "__main__":
    sys.exit(main())
