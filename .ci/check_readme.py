"""Follows the README as a new user would: in a plain copy of the checkout, on the newest Python."""

import os
import re
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def blocks(language: str) -> list[str]:
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


def copy_checkout(clone: Path) -> None:
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "-z"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, clone / name)


def main() -> None:
    newest = subprocess.check_output([ROOT / ".ci/find_python", "3.15"], text=True).strip()
    with tempfile.TemporaryDirectory() as folder:
        clone, environment = Path(folder, "clone"), Path(folder, "environment")
        copy_checkout(clone)
        subprocess.run([newest, "-m", "venv", environment], check=True)
        variables = {k: v for k, v in os.environ.items() if not k.startswith(("XTML", "MAKE"))}
        variables["PATH"] = f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}"
        # .ci/run has `make test` as a step of its own.
        commands = re.sub(r"(?m)^make test\b", "make -n test", "".join(blocks("sh")))
        run = partial(subprocess.run, text=True, cwd=clone, env=variables, check=True)
        run(["bash", "-ec", commands])
        code = "".join(blocks("python"))
        printed = run(["python"], input=code, stdout=subprocess.PIPE).stdout
    # A comment under a call of `print` shows what it prints.
    assert printed.splitlines() == re.findall(r"(?m)^print\(.*\n# (.*)", code), printed
    print("The README works as typed.")


if __name__ == "__main__":
    main()
