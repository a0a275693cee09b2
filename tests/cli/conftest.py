import json

import pytest

from tests.turns import TOOLS, chat
from xtml_grammar.cli.main import main


@pytest.fixture
def xtml(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "request.json").write_text(json.dumps(chat(tools=TOOLS)))

    def run(*arguments, **files):
        for name, content in files.items():
            data = content if isinstance(content, bytes) else content.encode()
            (tmp_path / name.replace("_", ".")).write_bytes(data)
        return main(list(map(str, arguments))), *capsys.readouterr()

    return run
