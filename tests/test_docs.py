"""Every Python example in the README and the manual runs, and the command line works."""

import hashlib
import http.server
import re
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

import causalshrink as cs
from causalshrink import cli

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]


@pytest.mark.filterwarnings("ignore::causalshrink.CausalShrinkWarning", "ignore:FigureCanvasAgg")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_examples_run(page, tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in BLOCK.findall(page.read_text("utf-8")):
        exec(compile(block, str(page), "exec"), names)
    plt.close("all")
    assert names["cs"] is cs


def test_the_reference_lists_every_public_name():
    listed = set(
        re.findall(r"^::: \S*?(\w+)$", (ROOT / "docs/reference.md").read_text("utf-8"), re.MULTILINE)
    )
    assert {name for name in cs.__all__ if not name.endswith(("Warning", "Error"))} <= listed


def test_demo(capsys):
    assert cli.main(["demo"]) == 0
    printed = capsys.readouterr().out
    assert all(
        word in printed for word in ("Double selection", "Lasso IV", "Years of schooling", "3,010", "college")
    )


def test_replicate_explains_what_is_wrong(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CAUSALSHRINK_DATA", str(tmp_path))
    assert cli.main(["replicate", "ajr", "--out", str(tmp_path)]) == 1
    assert f"put it in {tmp_path}" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        cli.main(["replicate", "donohue"])
    assert "Did you mean 'donohue-levitt'" in capsys.readouterr().err


def test_downloads_are_checked_and_cached(tmp_path, monkeypatch):
    monkeypatch.delenv("CAUSALSHRINK_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    (tmp_path / "table.txt").write_bytes(content := b"a\tb\n1\t2\n")
    with http.server.HTTPServer(
        ("127.0.0.1", 0), partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/table.txt"
        file = cs.datasets.DataFile("table.txt", url, hashlib.sha256(content).hexdigest(), "")
        with pytest.raises(cs.InputError, match="SHA256"):
            replace(file, sha256="0" * 64).path()
        assert file.path().read_bytes() == content
        server.shutdown()
    assert file.path().read_bytes() == content
    with pytest.raises(cs.InputError, match=r"other\.txt.*set the environment variable CAUSALSHRINK_DATA"):
        replace(file, name="other.txt").path()
    monkeypatch.setenv("CAUSALSHRINK_DATA", str(tmp_path))
    (tmp_path / "table.txt").write_bytes(b"changed")
    with pytest.raises(cs.InputError, match="SHA-256"):
        file.path()
