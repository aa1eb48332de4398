"""A command's option as the widgets of a dialog, and their values as the command's arguments."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from qgis import core

ADVANCED = core.QgsProcessingParameterDefinition.Flag.FlagAdvanced  # Qt 6 has only fully scoped enums
_LONGEST_LABEL = 60
_LAYERS = ("raster", "vector", "layer")

_File, _Number = core.QgsProcessingParameterFile, core.QgsProcessingParameterNumber
# The widget for each kind of file or value.
_INPUTS = {
    "raster": core.QgsProcessingParameterRasterLayer,
    "vector": partial(
        core.QgsProcessingParameterFeatureSource, types=[core.QgsProcessing.SourceType.TypeVector]
    ),
    "layer": core.QgsProcessingParameterMapLayer,
    "table": _File,
    "file": _File,
    "folder": partial(_File, behavior=_File.Behavior.Folder),
    "bool": core.QgsProcessingParameterBoolean,
    "int": partial(_Number, minValue=0),
    "float": partial(_Number, type=_Number.Type.Double),
    "str": core.QgsProcessingParameterString,
}
_OUTPUTS = {
    "raster": core.QgsProcessingParameterRasterDestination,
    "vector": core.QgsProcessingParameterVectorDestination,
    "folder": core.QgsProcessingParameterFolderDestination,
}
_Lines = partial(core.QgsProcessingParameterString, multiLine=True)


class Parameter(SimpleNamespace):
    """One option of a command.

    It has the attributes of `geohmm.options.Option`, and its `name` in the dialog, its `flag`, its `kind` of
    file or value, and whether it is `advanced`.
    """

    @property
    def title(self) -> str:
        return self.name.replace("_", " ").capitalize()

    def make_widgets(self, help: str) -> list[Any]:
        """Return the option's widget and, if it takes several layers, a second one for paths."""
        summary = re.split(r"[.,;:](?: |$)", help)[0]  # labels do not wrap; the panel has the rest
        label = summary if self.name == "OUTPUT" else f"{self.title}: {summary[:1].lower()}{summary[1:]}"
        if not summary or len(label) > _LONGEST_LABEL:
            label = self.title
        has_paths = self.repeats and self.kind in _LAYERS
        optional = has_paths or (self.default is None and not self.required and not self.positional)
        widgets = [self._widget_class()(self.name, label, defaultValue=self.default, optional=optional)]
        if has_paths:  # for what no layer can stand for
            label = f"{self.title}, as paths: folders, patterns or URLs, one a line"
            widgets.append(_Lines(f"{self.name}_PATHS", label, optional=True))
        for widget in widgets:
            widget.setHelp(help)
            if self.advanced or (widget is not widgets[0] and not self.required):
                widget.setFlags(widget.flags() | ADVANCED)
        return widgets

    def _widget_class(self) -> Any:
        if self.writes:
            endings = re.findall(r"(?<![\w.])\.([a-z]+)\b", self.help)
            formats = ";;".join(f"{ending.upper()} files (*.{ending})" for ending in endings)
            file = partial(core.QgsProcessingParameterFileDestination, fileFilter=formats)
            return partial(
                _OUTPUTS.get(self.kind, file), createByDefault=self.name == "OUTPUT" or self.positional
            )
        if self.field_of:
            return partial(core.QgsProcessingParameterField, parentLayerParameterName=self.field_of.upper())
        if self.choices or (self.kind == "bool" and self.default is None):
            choices = self.choices or ["yes", "no"]
            return partial(core.QgsProcessingParameterEnum, options=choices, usesStaticStrings=True)
        if self.repeats and self.kind == "raster":
            return partial(
                core.QgsProcessingParameterMultipleLayers, layerType=core.QgsProcessing.SourceType.TypeRaster
            )
        if self.repeats and self.kind not in _LAYERS:
            return _Lines
        return _INPUTS[self.kind]

    def read_values(self, algorithm: Any, given: dict, context: Any) -> list[Any]:
        """Return what the user chose; nothing if that is the default."""
        values = _lines(algorithm.parameterAsString(given, f"{self.name}_PATHS", context))
        if given.get(self.name) not in (None, "", [], core.NULL):
            values[:0] = self._read_widget(algorithm, given, self.name, context)
        return [value for value in values if value != self.default]

    def _read_widget(self, algorithm: Any, *asked: Any) -> list[Any]:
        if self.writes in _LAYERS:
            return [algorithm.parameterAsOutputLayer(*asked)]
        if self.writes:
            return [algorithm.parameterAsFileOutput(*asked)]
        if self.repeats and self.kind == "raster":
            return list(map(_path_of, algorithm.parameterAsLayerList(*asked)))
        if self.kind in _LAYERS:
            return [_read_layer(algorithm, *asked)]
        if self.default is False:
            return [algorithm.parameterAsBoolean(*asked)]
        numbers = {"int": algorithm.parameterAsInt, "float": algorithm.parameterAsDouble}
        if self.kind in numbers and not self.repeats:
            return [numbers[self.kind](*asked)]
        return _lines(algorithm.parameterAsString(*asked))

    def as_arguments(self, value: Any) -> list[str]:
        """Return the words that give the option this value on the command line."""
        if self.kind == "bool":
            return [f"--no-{self.flag[2:]}" if value == "no" else self.flag]
        return [*self.flag.split(), str(value)]


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def _read_layer(algorithm: Any, given: dict, name: str, context: Any) -> str:
    """Return the path of the layer that a widget holds, or its text if that names no layer."""
    value, features = given[name], None
    if isinstance(value, core.QgsProcessingFeatureSourceDefinition):
        if value.selectedFeaturesOnly or value.featureLimit >= 0:
            features = algorithm.parameterAsSource(given, name, context)
        given = {name: value.source}
    layer = algorithm.parameterAsLayer(given, name, context)
    return algorithm.parameterAsString(given, name, context) if layer is None else _path_of(layer, features)


def _path_of(layer: Any, features: Any = None) -> str:
    """Return a file that holds what QGIS shows, or only these `features`, such as a layer's selection."""
    has_stored_crs = layer.crs() == layer.dataProvider().crs()
    if not isinstance(layer, core.QgsVectorLayer):
        if layer.providerType() != "gdal":
            raise core.QgsProcessingException(f"{layer.name()} is not a raster file; export it as a GeoTIFF")
        if not has_stored_crs:
            raise core.QgsProcessingException(
                f"the CRS of {layer.name()} is set only in this project; "
                "store it in the file with Raster > Projections > Assign Projection"
            )
        return layer.source()
    if features is None and layer.providerType() == "ogr" and has_stored_crs and not layer.isModified():
        parts = core.QgsProviderRegistry.instance().decodeUri("ogr", layer.source())
        has_stored_fields = layer.fields().names() == layer.dataProvider().fields().names()
        path, name = parts["path"], parts.get("layerName")
        # Anything more in the source is a filter, an archive or an option that only QGIS knows.
        if has_stored_fields and Path(path).exists() and layer.source() in (path, f"{path}|layername={name}"):
            return layer.source()
    return _export(layer, features)


def _export(layer: Any, features: Any) -> str:
    """Write a copy with the layer's filter, joins and unsaved edits."""
    path = core.QgsProcessingUtils.generateTempFilename("layer.gpkg")
    options = core.QgsVectorFileWriter.SaveVectorOptions()
    options.layerOptions = ["FID=geohmm_fid"]  # the layer's own `fid` may be blank or repeated
    writer = core.QgsVectorFileWriter.create(
        path, layer.fields(), layer.wkbType(), layer.crs(), layer.transformContext(), options
    )
    unchecked = core.QgsProcessingFeatureSource.Flag.FlagSkipGeometryValidityChecks
    rows = (
        layer.getFeatures() if features is None else features.getFeatures(core.QgsFeatureRequest(), unchecked)
    )
    if (
        writer.hasError() != writer.WriterError.NoError
        or not all(map(writer.addFeature, rows))
        or not writer.flushBuffer()
    ):
        raise core.QgsProcessingException(f"cannot copy {layer.name()} for geohmm: {writer.errorMessage()}")
    return path
