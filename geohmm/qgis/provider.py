"""The plugin's entry in the Processing toolbox, with an algorithm for each command."""

from __future__ import annotations

import json
import re
import shlex
from html import escape
from pathlib import Path
from typing import Any

from processing.core.ProcessingConfig import ProcessingConfig, Setting
from qgis import core

from .parameters import ADVANCED, Parameter
from .process import Failure, Program

_CONTENTS = json.loads(Path(__file__).with_name("commands.json").read_bytes())
_SETTING = "GEOHMM_PROGRAM"
EXTRA, PRINTED = "EXTRA", "PRINTED"


class Plugin:
    """What QGIS loads and unloads."""

    provider = None

    def initProcessing(self) -> None:
        if self.provider is None:
            self.provider = Provider()
            core.QgsApplication.processingRegistry().addProvider(self.provider)

    initGui = initProcessing

    def unload(self) -> None:
        if self.provider is not None:
            core.QgsApplication.processingRegistry().removeProvider(self.provider)
            self.provider = None


class Provider(core.QgsProcessingProvider):
    """The group of algorithms, and the setting that names another geohmm program."""

    def name(self) -> str:
        return "geohmm"

    id = name

    def load(self) -> bool:
        ProcessingConfig.settingIcons[self.name()] = self.icon()
        title = "The geohmm program (blank: the one that wrote this plugin)"
        ProcessingConfig.addSetting(Setting(self.name(), _SETTING, title, "", valuetype=Setting.FILE))
        ProcessingConfig.readSettings()
        self.refreshAlgorithms()
        return True

    def unload(self) -> None:
        ProcessingConfig.removeSetting(_SETTING)

    def loadAlgorithms(self) -> None:
        for command in _CONTENTS["commands"]:
            self.addAlgorithm(Algorithm(command))

    def supportedOutputRasterLayerExtensions(self) -> list[str]:
        return ["tif"]

    def supportedOutputVectorLayerExtensions(self) -> list[str]:
        return ["gpkg", "shp", "geojson", "csv", "parquet"]

    def supportsNonFileBasedOutput(self) -> bool:
        return False


def _find_program() -> Program:
    if chosen := ProcessingConfig.getSetting(_SETTING):
        return Program([chosen], {})
    # -P: a folder named geohmm in QGIS's working directory is not the package.
    return Program([_CONTENTS["python"], "-P", "-m", "geohmm"], _CONTENTS["environment"])


class Algorithm(core.QgsProcessingAlgorithm):
    """One command. QGIS makes an instance for each run."""

    def __init__(self, command: dict) -> None:
        super().__init__()
        self.command = command
        self.parameters = [Parameter(**option) for option in command["parameters"]]

    def createInstance(self) -> Algorithm:
        return Algorithm(self.command)

    def name(self) -> str:
        return self.command["name"].replace("-", "")

    def displayName(self) -> str:
        return self.command["name"].capitalize()

    def shortDescription(self) -> str:
        return escape(self.command["help"][0])

    def tags(self) -> list[str]:
        return re.findall(r"\w{4,}", self.command["help"][0].lower())

    def shortHelpString(self) -> str:
        options = [
            f"<b>{one.title}.</b> {escape(self._in_words(one.help))}" for one in self.parameters if one.help
        ]
        return "\n".join([escape(self._in_words(text)) for text in self.command["help"]] + options)

    def initAlgorithm(self, _configuration: Any = None) -> None:
        for parameter in self.parameters:
            for widget in parameter.make_widgets(self._in_words(parameter.help)):
                self.addParameter(widget)
        extra = core.QgsProcessingParameterString(EXTRA, "Further command-line arguments", optional=True)
        extra.setFlags(extra.flags() | ADVANCED)
        self.addParameter(extra)
        self.addOutput(core.QgsProcessingOutputString(PRINTED, "What the command printed"))

    def prepareAlgorithm(self, given: dict, context: Any, _feedback: Any) -> bool:
        """Build the command line. This runs on the main thread, the only one that may touch the layers."""
        options: list[str] = []
        positional: list[str] = []
        self.outputs, self.to_open = {}, []
        for parameter in self.parameters:
            values = parameter.read_values(self, given, context)
            if parameter.required and not values:
                raise core.QgsProcessingException(f"Choose the {parameter.title}.")
            for value in values:
                (options if parameter.flag else positional).extend(parameter.as_arguments(value))
                if parameter.writes:
                    self.outputs[parameter.name] = value
                    # The dialog asks whether to open a layer, but not a table or a folder.
                    if context.willLoadLayerOnCompletion(value) or parameter.kind in ("table", "folder"):
                        self.to_open.append(parameter.name)
        extra = self.parameterAsString(given, EXTRA, context)
        options += shlex.split(extra.replace("\\", "\\\\"))  # a Windows path keeps its backslashes
        self.arguments = [self.command["name"], *options, "--", *positional]
        return True

    def processAlgorithm(self, _given: dict, _context: Any, feedback: Any) -> dict:
        shown = ("URL" if re.search("://|password", argument) else argument for argument in self.arguments)
        feedback.pushCommandInfo(shlex.join(["geohmm", *shown]))
        try:
            printed = _find_program().run(self.arguments, feedback)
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
        """Return `text` with the dialog's titles in place of the command's flags."""
        titles = {parameter.flag: f"“{parameter.title}”" for parameter in self.parameters}
        text = re.sub(r"(?<![\w-])--?[a-z][a-z-]*", lambda flag: titles.get(flag[0], flag[0]), text)
        return text.replace("pass “", "set “").replace("; see --help", "").replace("`", "")


class _Styler(core.QgsProcessingLayerPostProcessorInterface):
    def postProcessLayer(self, layer: Any, _context: Any, _feedback: Any) -> None:
        """Apply the style that is stored with a result, which Processing would leave out."""
        layer.loadDefaultStyle()
        layer.triggerRepaint()


_stylers: list[_Styler] = []  # QGIS calls them after the algorithm is gone


def load_styled(path: str, context: Any, output: str, temporary_title: str) -> None:
    """Have QGIS open each layer at `path`. A temporary file is named after its `output` parameter."""
    waiting = context.layersToLoadOnCompletion()
    waiting.pop(path, None)
    for source, title in _layers_at(Path(path)).items():
        title = temporary_title if title == output else title
        details = core.QgsProcessingContext.LayerDetails(title, context.project(), output)
        details.forceName = True
        _stylers.append(_Styler())
        details.setPostProcessor(_stylers[-1])
        waiting[source] = details
    context.setLayersToLoadOnCompletion(waiting)


def _layers_at(path: Path) -> dict[str, str]:
    """Return the title of each layer in a file or folder, by its source."""
    if path.is_dir():
        files = filter(Path.is_file, sorted(path.iterdir()))
        return dict(layer for file in files for layer in _layers_at(file).items())
    if path.suffix.lower() == ".gpkg":
        found = core.QgsProviderRegistry.instance().providerMetadata("ogr").querySublayers(str(path))
        return {f"{path}|layername={one.name()}": one.name() for one in found if one.name() != "layer_styles"}
    is_layer = path.suffix.lower() in (".tif", ".tiff", ".shp", ".geojson", ".csv")
    return {str(path): path.stem} if is_layer else {}
