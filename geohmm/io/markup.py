"""The XML that GIS tools read, from the files in `templates`. Users' text stays text in it."""

import re
from typing import Any

import jinja2

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def xml_text(text: str) -> str:
    """Return `text` with spaces for the control characters that XML cannot hold."""
    return _NOT_XML.sub(" ", text)


def _escaped(value: object) -> str:
    """Line breaks are escaped too, as a parser turns those in an attribute into spaces."""
    return re.sub(r'[<>&"\t\n\r]', lambda found: f"&#{ord(found[0])};", xml_text(str(value)))


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("geohmm.io"), finalize=_escaped, trim_blocks=True, lstrip_blocks=True
)


def render_xml(template: str, **parts: Any) -> str:
    return _templates.get_template(template).render(parts)
