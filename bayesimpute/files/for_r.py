"""The R code that gives levels their order again, where a format cannot hold it."""

import re
from pathlib import Path
from typing import Any

from bayesimpute.files import shapes


def ordering_code(known: shapes.Shapes, path: Path, as_mids: bool) -> str | None:
    """Code that reads the file; None if R's own sorting gives every column its levels."""
    worded = shapes.worded(known)
    lost = {
        name: shape
        for name, shape in known.items()
        if shape["ordered"]
        or shape["levels"] != sorted(shape["levels"], key=str.casefold if name in worded else None)
    }
    if not lost:
        return None
    suffix, file = path.suffix.lower(), _literal(path.as_posix())
    if suffix == ".xlsx":
        lines = [f"d <- as.data.frame(readxl::read_excel({file}, guess_max = 1048576, trim_ws = FALSE))"]
    else:
        # Otherwise R reads the level 01 as 1, and T as TRUE.
        classes = ", ".join(f'{_literal(name)} = "character"' for name in lost if name in worded)
        options = 'check.names = FALSE, stringsAsFactors = TRUE, encoding = "UTF-8"'
        options += "" if as_mids else ', na.strings = ""'
        options += f", colClasses = c({classes})" if classes else ""
        lines = [f"d <- read.{'delim' if suffix == '.tsv' else 'csv'}({file}, {options})"]
    for name, shape in lost.items():
        column, levels = f"d[[{_literal(name)}]]", ", ".join(map(_literal, shape["levels"]))
        ordered = ", ordered = TRUE" if shape["ordered"] else ""
        lines.append(f"{column} <- factor({column}, levels = c({levels}){ordered})")
    if as_mids:
        lines += ["names(d) <- make.names(names(d), unique = TRUE)", "imp <- mice::as.mids(d)"]
    return "\n".join(lines)


def _literal(value: Any) -> str:
    """A number, or text that stays text in R whatever it holds, and in a terminal of any encoding."""
    if not isinstance(value, str):
        return repr(value).replace("inf", "Inf")
    return '"' + re.sub(r"[^ -~]|[\"\\=]", lambda found: f"\\U{{{ord(found[0]):x}}}", value) + '"'
