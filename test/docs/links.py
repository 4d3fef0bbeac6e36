"""Each link of the manual leads to a file and a heading, and the README lists each page."""

# RUN: %python %s %{source}

import re
import sys
from pathlib import Path

source = Path(sys.argv[1])
readme, pages = source / "README.md", sorted(source.glob("docs/**/*.md"))
listed = [page for page in pages if page.parent.name != "generated"]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


broken = [
    f"README.md: no {page.name}"
    for page in listed
    if str(page.relative_to(source)) not in prose(readme)
]
for page in readme, *listed:
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.name}: {link}")
assert not broken, "\n".join(broken)
