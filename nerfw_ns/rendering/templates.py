"""The HTML pages' templates, which lie beside the code that fills them."""

from typing import Any

import jinja2

from nerfw_ns.rendering.photo_names import printable

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("nerfw_ns", ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: printable(value) if type(value) is str else value,  # A macro's result is markup already.
)


def fill(name: str, **values: Any) -> str:
    return _TEMPLATES.get_template(name).render(values)
