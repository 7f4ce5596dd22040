"""What the fleet's pages share."""

import re

import jinja2
from markupsafe import Markup, escape


def templates(package: str) -> jinja2.Environment:
    """With the filter `prose`, which sets what a message has in backticks as code."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package, "."), autoescape=True, trim_blocks=True
    )
    environment.filters["prose"] = _prose
    return environment


def _prose(text: str) -> Markup:
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))
