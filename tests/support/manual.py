"""The Python examples in docs/."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def source(page):
    return "\n".join(
        re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.S)
    )


def install(folder, page, group, name, attribute):
    """Make a page's example a plug-in, for a Python with `folder` on its path."""
    (folder / f"{name}.py").write_text(source(page))
    (metadata := folder / f"{name}-1.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        f"[{group}]\n{name} = {name}:{attribute}\n"
    )
