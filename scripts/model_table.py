"""Rewrite the table in docs/models.md from the code: python -m scripts.model_table"""

import re
from typing import Any

import zoo
from scripts.bootstrap import ROOT
from zoo.models.counts import count_macs, count_parameters

PAGE = ROOT / "docs" / "models.md"
VARIANTS: dict[str, list[dict[str, Any]]] = {
    "shufflenet_v1": [*({"groups": groups} for groups in (1, 2, 3, 4, 8)), {"groups": 3, "width": 0.5}],
    "shufflenet_v2": [{"width": width} for width in (0.5, 1.0, 1.5, 2.0)],
}


def format_table() -> str:
    lines = ["| Model | Options | Parameters | MACs, millions |", "|---|---|--:|--:|"]
    for name in zoo.list_models():
        for options in VARIANTS.get(name, [{}]):
            model = zoo.create_model(name, **options)
            label = " ".join(f"`{key}={value}`" for key, value in options.items())
            lines.append(f"| `{name}` | {label} | {count_parameters(model):,} | {count_macs(model) / 1e6:.1f} |")
    return "\n".join(lines)


if __name__ == "__main__":
    page = re.sub(
        r"(?s)(?<=<!-- table -->\n).*(?=<!-- /table -->)", format_table() + "\n", PAGE.read_text(encoding="utf-8")
    )
    PAGE.write_text(page, encoding="utf-8")
