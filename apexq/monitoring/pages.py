"""Fills the templates of the live page and the report, which escape all that they are given."""

from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from apexq.monitoring.charts import Chart, Intervals


def render(template: str, **values: Any) -> str:
    """`template` is a path within the package. Bytes of a name that are not Unicode become ?."""
    return _environment().get_template(template).render(values).encode(errors="replace").decode()


def _svg(chart: Chart | Intervals) -> Markup:
    from apexq.monitoring.drawing import inline

    return Markup(inline(chart))


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("apexq", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["show"] = lambda value, form=",.6g": "–" if value is None else format(value, form)
    environment.filters["svg"] = _svg
    return environment
