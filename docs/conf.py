"""Build the manual with `sphinx-build -W docs site`. The pages of commands and functions are generated."""

import ast
import inspect
import re
from pathlib import Path

import geohmm
from geohmm.cli.main import main
from geohmm.commands import COMMANDS, JOBS

project, release = "geohmm", geohmm.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title = "furo", f"geohmm {release}"
myst_enable_extensions, myst_heading_anchors = ["dollarmath"], 3
default_role, highlight_language = "literal", "text"
maximum_signature_line_length, napoleon_use_rtype, napoleon_use_ivar = 90, False, True

STUB = ast.parse(Path(geohmm.__file__).with_suffix(".pyi").read_text()).body
TYPED = {node.name: node for node in STUB if isinstance(node, ast.FunctionDef)}
RESULTS = "geohmm.analysis.accuracy.Assessment", "geohmm.api.years.YearMaps"


def commands():
    for job, names in JOBS.items():
        yield f"## {job}\n"
        for name in (name.replace("_", "-") for name in names):
            command = main.commands[name]
            context = command.context_class(command, info_name=f"geohmm {name}", terminal_width=90)
            yield f"### {name}\n\n```text\n{command.get_help(context)}\n```\n"


def functions():
    others = [name for name in geohmm.__all__ if name not in (*COMMANDS, "__version__")]
    for heading, names in {**JOBS, "Files and results": others}.items():
        yield f"## {heading}\n\n```{{eval-rst}}"
        for name in names:
            is_class = inspect.isclass(getattr(geohmm, name))
            yield (
                f".. autoclass:: geohmm.{name}()\n   :members:"
                if is_class
                else f".. autofunction:: geohmm.{name}"
            )
        yield "```\n"
    yield from (f"```{{eval-rst}}\n.. autoclass:: {name}()\n   :members:\n```\n" for name in RESULTS)
    yield "## Types\n\n```python"
    yield from (public(node) for node in STUB if isinstance(node, ast.AnnAssign) and node.value)
    yield "```"


def public(node):
    """Spell out a part of the stub, without the underscores of its aliases."""
    return re.sub(r"\b_(?=[A-Z])", "", ast.unparse(node))


def fill_page(_app, _name, text):
    for lines in commands, functions:
        if (mark := f"<!-- {lines.__name__} -->") in text[0]:
            text[0] = text[0].replace(mark, "\n".join(lines()))


def typed_signature(_app, _kind, name, *_):
    """Take the types of `**options` from the stub that editors read."""
    if node := TYPED.get(name.removeprefix("geohmm.")):
        return f"({public(node.args)})", public(node.returns)
    return None


def setup(app):
    app.connect("source-read", fill_page)
    app.connect("autodoc-process-signature", typed_signature)


html_show_copyright = False
