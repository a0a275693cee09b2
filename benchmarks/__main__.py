"""Measures the named sections, or all, and rewrites their tables in docs/benchmarks.md."""

from __future__ import annotations

import argparse
import importlib
import subprocess
import sys

from benchmarks.harness import Table
from tests.data import DATA, ROOT

SECTIONS = {
    "masks": ("first_mask", "scale"),
    "steady": ("steady",),
    "values": ("values",),
    "bounded": ("bounded",),
    "stages": ("stalls", "memory", "on_outlines"),
    "accuracy": ("calls", "answers", "slowest"),
    "operations": ("agent_loop", "start_up", "limits", "engines", "logs"),
    "serving": ("serving",),
    "text": ("streaming", "offline", "rendering"),
}
PAGE = ROOT / "docs/benchmarks.md"


def markdown(table: Table) -> str:
    rows = [table[0], ["---", *["---:"] * (len(table[0]) - 1)], *table[1:]]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def with_tables(page: str, section: str, tables: str) -> str:
    opening, closing = f"<!-- {section} -->\n", "<!-- end -->"
    before, rest = page.split(opening)
    return f"{before}{opening}{tables}\n{rest[rest.index(closing) :]}"


def main() -> None:
    modules = {section: module for module, sections in SECTIONS.items() for section in sections}
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(modules))
    sections = parser.parse_args().sections or list(modules)
    if unknown := set(sections) - set(modules):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")
    if DATA is None:
        parser.error("set XTML_DATA; docs/benchmarks.md says how to get the data")
    if len(sections) > 1:  # each in a process of its own, so that none warms another's caches
        for section in sections:
            subprocess.run([sys.executable, "-m", "benchmarks", section], check=True)
        return
    (section,) = sections
    tables = getattr(importlib.import_module(f"benchmarks.{modules[section]}"), section)()
    text = "\n\n".join(map(markdown, tables))
    print(text, end="\n\n", flush=True)
    PAGE.write_text(with_tables(PAGE.read_text(), section, text))


if __name__ == "__main__":
    main()
