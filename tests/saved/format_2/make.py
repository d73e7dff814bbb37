"""Make the files here, with the cases of format 1. Once a release has written them, never make them again.

python tests/saved/format_2/make.py [CASE ...]
"""

import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent

if __name__ == "__main__":
    sys.path[:0] = [str(FOLDER.parent), str(FOLDER.parents[1])]
    from format_1 import make

    make.FOLDER = FOLDER
    for name in sys.argv[1:] or [name for name in make.CASES if name != "pandas_3"]:
        make.make(name)
