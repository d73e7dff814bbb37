"""R's answers for simulated tables, as make.py stored them."""

import json
from pathlib import Path

RESULTS = json.loads(Path(__file__).with_name("results.json").read_text())
