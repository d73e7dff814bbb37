"""Write results.json afresh, by R: python tests/oracle/make.py [RSCRIPT]"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import tables

HERE = Path(__file__).parent


def main(rscript: str = "Rscript") -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for size in tables.SIZES:
            stack = pd.concat(dict(enumerate(tables.completed(size))), names=["imputation", "row"])
            stack.to_csv(folder / f"{size}.csv")
        tables.incomplete().to_csv(folder / "incomplete.csv", index=False)
        np.savetxt(folder / "new_points.txt", tables.new_points())
        subprocess.run([rscript, HERE.resolve() / "results.R"], cwd=folder, check=True)
        results = json.loads((folder / "results.json").read_text())
    sections = []
    for section, entries in results.items():
        lines = (f'  "{key}": {json.dumps(value, separators=(",", ":"))}' for key, value in entries.items())
        sections.append(f'"{section}": {{\n' + ",\n".join(lines) + "\n}")
    (HERE / "results.json").write_text("{\n" + ",\n".join(sections) + "\n}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
