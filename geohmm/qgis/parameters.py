"""A command's parameter as the widgets of a dialog, and their values as the command's arguments."""

from __future__ import annotations

import re
from typing import Any

from qgis import core

from .layers import path_of

ADVANCED = core.QgsProcessingParameterDefinition.Flag.FlagAdvanced  # Qt 6 has only fully scoped enums
MORE = "{}_PATHS"  # for what no layer can stand for: products, folders, patterns and URLs
_LONGEST_LABEL = 60
_SWITCH = ["yes", "no"]
_LAYERS = ("raster", "vector", "layer")


def title_of(parameter: dict) -> str:
    return parameter["name"].replace("_", " ").capitalize()


def definitions(parameter: dict, names: dict[str, str]) -> list[Any]:
    """`names` gives each parameter's name in the dialog by its key."""
    name, title = parameter["name"], title_of(parameter)
    summary = re.split(r"[.,;:](?: |$)", parameter["help"])[0]  # labels do not wrap; the panel has the rest
    label = summary if summary and name == "OUTPUT" else f"{title}: {summary[:1].lower()}{summary[1:]}"
    label = label if summary and len(label) <= _LONGEST_LABEL else title
    has_more = parameter["repeats"] and parameter["type"] in _LAYERS
    optional = has_more or not parameter["required"]
    if parameter["writes"]:
        made = [_output(parameter, label, optional)]
    else:
        made = [_input(parameter, label, optional, names)]
    if has_more:
        label = f"{title}, as paths: folders, patterns or URLs, one a line"
        made.append(core.QgsProcessingParameterString(MORE.format(name), label, None, True, True))
    for definition in made:
        definition.setHelp(parameter["help"])
        if parameter["advanced"] or (definition is not made[0] and not parameter["required"]):
            definition.setFlags(definition.flags() | ADVANCED)
    return made


def _output(parameter: dict, label: str, optional: bool) -> Any:
    name, kind = parameter["name"], parameter["type"]
    settings = {"optional": optional, "createByDefault": name == "OUTPUT" or not optional}
    if kind == "raster":
        return core.QgsProcessingParameterRasterDestination(name, label, **settings)
    if kind == "vector":
        return core.QgsProcessingParameterVectorDestination(name, label, **settings)
    if kind == "folder":
        return core.QgsProcessingParameterFolderDestination(name, label)
    formats = ";;".join(f"{ending.upper()} files (*.{ending})" for ending in parameter["endings"])
    return core.QgsProcessingParameterFileDestination(name, label, formats, **settings)


def _input(parameter: dict, label: str, optional: bool, names: dict[str, str]) -> Any:
    name, kind, default = parameter["name"], parameter["type"], parameter["default"]
    settings = {"name": name, "description": label, "optional": optional}
    if kind == "raster" and parameter["repeats"]:
        return core.QgsProcessingParameterMultipleLayers(
            layerType=core.QgsProcessing.SourceType.TypeRaster, **settings
        )
    if kind == "raster":
        return core.QgsProcessingParameterRasterLayer(**settings)
    if kind == "vector":
        return core.QgsProcessingParameterFeatureSource(
            types=[core.QgsProcessing.SourceType.TypeVector], **settings
        )
    if kind == "layer":
        return core.QgsProcessingParameterMapLayer(**settings)
    if kind == "field":
        return core.QgsProcessingParameterField(
            parentLayerParameterName=names[parameter["layer"]], **settings
        )
    if kind in ("table", "file", "folder") and not parameter["repeats"]:
        File = core.QgsProcessingParameterFile
        return File(behavior=File.Behavior.Folder if kind == "folder" else File.Behavior.File, **settings)
    if kind == "flag" and not parameter["flag_off"]:
        return core.QgsProcessingParameterBoolean(name, label, False)
    if kind in ("flag", "choice"):
        choices = parameter["choices"] or _SWITCH
        default = default if default in choices else None
        settings.update(optional=optional and default is None, defaultValue=default)
        return core.QgsProcessingParameterEnum(options=choices, usesStaticStrings=True, **settings)
    if kind == "integer" and not parameter["repeats"]:
        return core.QgsProcessingParameterNumber(defaultValue=default, minValue=0, **settings)
    if kind == "number" and not parameter["repeats"]:
        Number = core.QgsProcessingParameterNumber
        return Number(type=Number.Type.Double, defaultValue=default, **settings)
    return core.QgsProcessingParameterString(defaultValue=default, multiLine=parameter["repeats"], **settings)


def values_of(parameter: dict, algorithm: Any, given: dict, context: Any) -> list[str]:
    """What the user chose, as text; nothing if that is the default."""
    name, kind = parameter["name"], parameter["type"]
    more = _lines(algorithm.parameterAsString(given, MORE.format(name), context))
    asked = (given, name, context)
    if given.get(name) in (None, "", [], core.NULL):
        return more
    if parameter["writes"]:
        if kind in _LAYERS:
            return [algorithm.parameterAsOutputLayer(*asked)]
        return [algorithm.parameterAsFileOutput(*asked)]
    if kind == "raster" and parameter["repeats"]:
        return [path_of(layer) for layer in algorithm.parameterAsLayerList(*asked)] + more
    if kind in _LAYERS:
        return [_layer_path(algorithm, given, name, context), *more]
    if kind == "flag" and not parameter["flag_off"]:
        return ["yes"] * algorithm.parameterAsBoolean(*asked)
    if kind in ("integer", "number") and not parameter["repeats"]:
        number = (algorithm.parameterAsInt if kind == "integer" else algorithm.parameterAsDouble)(*asked)
        return [] if number == parameter["default"] else [repr(number)]
    text = algorithm.parameterAsString(*asked)
    return _lines(text) if parameter["repeats"] else [] if text in ("", parameter["default"]) else [text]


def _layer_path(algorithm: Any, given: dict, name: str, context: Any) -> str:
    value, features = given[name], None
    if isinstance(value, core.QgsProcessingFeatureSourceDefinition):
        if value.selectedFeaturesOnly or value.featureLimit >= 0:
            features = algorithm.parameterAsSource(given, name, context)
        given = {name: value.source}
    layer = algorithm.parameterAsLayer(given, name, context)
    return algorithm.parameterAsString(given, name, context) if layer is None else path_of(layer, features)


def arguments_of(parameter: dict, values: list[str]) -> list[str]:
    if parameter["type"] == "flag":
        return [parameter["flag" if value == "yes" else "flag_off"] for value in values]
    return [part for value in values for part in (parameter["flag"], value) if part]


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]
