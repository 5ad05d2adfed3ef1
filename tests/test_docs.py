"""The manual's table of keys is the schema's. `python -m tests.test_docs` rewrites it."""

import json
from pathlib import Path

from apexq.resolve import preset_settings
from apexq.settings import FIELDS

PAGE = Path(__file__).parents[1] / "docs/configuration.md"
HEADER = "| Key | `fast` | `apex` | `dqn` | Meaning |\n|---|---|---|---|---|\n"


def cell(preset, key):
    def shown(device):
        value = preset_settings(preset, device).get(key, FIELDS[key].default)
        whole = isinstance(value, int | float) and not isinstance(value, bool) and value == int(value)
        return f"{int(value):_}" if whole else json.dumps(value).strip('"')

    return shown("cpu") if shown("cpu") == shown("cuda") else f"{shown('cpu')} (GPU: {shown('cuda')})"


def key_table():
    rows = [
        [f"`{key}`", *(cell(preset, key) for preset in ("fast", "apex", "dqn")), field.description]
        for key, field in FIELDS.items()
    ]
    return HEADER + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def test_the_manual_lists_every_key_with_its_values():
    assert PAGE.read_text(encoding="utf-8").endswith(key_table())


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text(encoding="utf-8").partition(HEADER)[0] + key_table(), encoding="utf-8")
