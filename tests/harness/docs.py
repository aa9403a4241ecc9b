"""The examples in the manual."""

import re

from .live import ROOT


def examples(page, language, heading=None):
    text = (ROOT / "docs" / page).read_text()
    if heading:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)
