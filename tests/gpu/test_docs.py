"""Runs each page's Python, shell and C snippets in order, in an empty folder."""

import re
import shlex
import subprocess

import pytest
from support import ROOT, optional

from gemm.cli import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SNIPPETS = {page.name: re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S) for page in PAGES}


@pytest.mark.parametrize("page", [name for name in SNIPPETS if SNIPPETS[name]])
def test_snippets(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in SNIPPETS[page]:
        for framework in re.findall(r"^import (torch|jax)$", code, re.M):
            optional(framework)
        if language == "python":
            exec(code, names)
        elif language == "c":
            subprocess.run(
                ["gcc", "-Wall", "-Werror", "-Iexported", "-xc", "-c", "-"], input=code, text=True, check=True
            )
        else:  # installing and testing are what .ci/run does
            for command in re.findall(r"(?:^|&& )gemm (.*)", code, re.M):
                assert main(shlex.split(command, comments=True)) == 0
