"""One geohmm command as a Processing algorithm."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable
from html import escape
from typing import Any

from qgis import core

from .layers import load_styled
from .parameters import ADVANCED, arguments_of, definitions, title_of, values_of
from .process import Failure, Program

EXTRA, PRINTED = "EXTRA", "PRINTED"


class Algorithm(core.QgsProcessingAlgorithm):
    def __init__(self, command: dict, program: Callable[[], Program]) -> None:
        super().__init__()
        self.command, self.program = command, program
        self.parameters: list[dict] = command["parameters"]
        self.outputs: dict[str, str] = {}  # QGIS makes an instance for each run
        self.to_open: list[str] = []

    def createInstance(self) -> Algorithm:
        return Algorithm(self.command, self.program)

    def name(self) -> str:
        return self.command["name"].replace("-", "")

    def displayName(self) -> str:
        return self.command["name"].capitalize()

    def shortDescription(self) -> str:
        return escape(self.command["help"][0])

    def tags(self) -> list[str]:
        return re.findall(r"\w{4,}", self.command["help"][0].lower())

    def shortHelpString(self) -> str:
        paragraphs = [escape(self._in_words(paragraph)) for paragraph in self.command["help"]]
        for parameter in filter(lambda parameter: parameter["help"], self.parameters):
            paragraphs.append(f"<b>{title_of(parameter)}.</b> {escape(self._in_words(parameter['help']))}")
        return "\n".join(paragraphs)

    def initAlgorithm(self, _configuration: Any = None) -> None:
        names = {parameter["key"]: parameter["name"] for parameter in self.parameters}
        for parameter in self.parameters:
            for definition in definitions({**parameter, "help": self._in_words(parameter["help"])}, names):
                self.addParameter(definition)
        extra = core.QgsProcessingParameterString(EXTRA, "Further command-line arguments", optional=True)
        extra.setFlags(extra.flags() | ADVANCED)
        self.addParameter(extra)
        self.addOutput(core.QgsProcessingOutputString(PRINTED, "What the command printed"))

    def prepareAlgorithm(self, given: dict, context: Any, _feedback: Any) -> bool:
        """Runs on the main thread, the only one that may touch the project's layers."""
        options: list[str] = []
        positional: list[str] = []
        for parameter in self.parameters:
            values = values_of(parameter, self, given, context)
            if parameter["required"] and not values:
                raise core.QgsProcessingException(f"Choose the {title_of(parameter)}.")
            if parameter["writes"] and values:
                self.outputs[parameter["name"]] = values[0]
                # The dialog asks whether to open a layer, but not a table or a folder.
                if context.willLoadLayerOnCompletion(values[0]) or parameter["type"] in ("table", "folder"):
                    self.to_open.append(parameter["name"])
            (options if parameter["flag"] else positional).extend(arguments_of(parameter, values))
        extra = self.parameterAsString(given, EXTRA, context)
        options += shlex.split(extra.replace("\\", "\\\\"))  # a Windows path keeps its backslashes
        self.arguments = [self.command["name"], *options, "--", *positional]
        return True

    def processAlgorithm(self, _given: dict, _context: Any, feedback: Any) -> dict:
        shown = ("URL" if re.search("://|password", argument) else argument for argument in self.arguments)
        feedback.pushCommandInfo(shlex.join(["geohmm", *shown]))
        try:
            printed = self.program().run(self.arguments, feedback)
        except Failure as failure:
            message = self._in_words(str(failure))
        else:
            feedback.pushConsoleInfo(printed.replace(" ", "\N{NO-BREAK SPACE}"))  # or the log joins columns
            self.outputs[PRINTED] = printed
            return self.outputs
        raise core.QgsProcessingException(message)

    def postProcessAlgorithm(self, context: Any, _feedback: Any) -> dict:
        for name in self.to_open if context.project() else ():
            load_styled(self.outputs[name], context, name, self.name() if name == "OUTPUT" else name.lower())
        return self.outputs

    def _in_words(self, text: str) -> str:
        """`text` with the dialog's titles in place of the command's flags."""
        titles = {parameter["flag"]: f"“{title_of(parameter)}”" for parameter in self.parameters}
        text = re.sub(r"(?<![\w-])--?[a-z][a-z-]*", lambda flag: titles.get(flag[0], flag[0]), text)
        return text.replace("pass “", "set “").replace("; see --help", "").replace("`", "")
