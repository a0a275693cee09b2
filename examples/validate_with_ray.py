"""Validates logs that are too large for one machine: `python validate_with_ray.py LOGS...`.

The logs are JSON Lines or Parquet. Needs `ray[data]`. It joins a running cluster, or the one that
RAY_ADDRESS names. It starts none, since a new cluster asks cloud metadata servers where it runs.
On one machine, `xtml validate` uses all cores.
"""

from __future__ import annotations

import json
import sys
from collections import Counter

import ray

from xtml_grammar import BatchValidator

if not ray.is_initialized():
    ray.init("auto")
paths = sys.argv[1:]
read = ray.data.read_parquet if paths[0].endswith(".parquet") else ray.data.read_text
verdicts = read(paths).map_batches(BatchValidator(), batch_size=1000)
lines, problems = Counter[str](), Counter[str]()
for row in verdicts.select_columns(["status", "codes"]).iter_rows():
    lines[row["status"]] += 1
    problems.update(row["codes"].split())
print(json.dumps({"lines": lines, "problems": problems}))
