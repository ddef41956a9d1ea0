import re
import shlex

import pytest
from support import ROOT

from gemm.cli import parser

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_parse(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            assert anchor in [
                title.strip("`").lower().replace(" ", "-")
                for title in re.findall(r"^#+ (.*)", target.read_text(), re.M)
            ]
    for command in re.findall(r"`gemm ([a-z]+ [^`]+)`", text):
        assert parser().parse_args(shlex.split(command)).command
