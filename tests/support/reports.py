"""Reading what `report` writes."""

import csv
import html
import re

HOSTILE = "=1+1 <img src=x onerror=document.title=1> & \"'{{7*7}} $x^{$"


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def text_of(page):
    """Outside its charts."""
    return " ".join(html.unescape(re.sub(r"(?s)<svg.*?</svg>|<[^>]*>", " ", page)).split())
