"""Layers of the project as files for the command, and its results as styled layers."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis import core


def path_of(layer: Any, features: Any = None) -> str:
    """A file that holds what QGIS shows. `features` is a part of a vector layer, such as its selection."""
    has_own_crs = layer.crs() == layer.dataProvider().crs()
    if not isinstance(layer, core.QgsVectorLayer):
        if layer.providerType() != "gdal":
            raise core.QgsProcessingException(f"{layer.name()} is not a raster file; export it as a GeoTIFF")
        if not has_own_crs:
            raise core.QgsProcessingException(
                f"the CRS of {layer.name()} is set only in this project; "
                "store it in the file with Raster > Projections > Assign Projection"
            )
        return layer.source()
    if features is None and layer.providerType() == "ogr" and has_own_crs and not layer.isModified():
        parts = core.QgsProviderRegistry.instance().decodeUri("ogr", layer.source())
        has_own_fields = layer.fields().names() == layer.dataProvider().fields().names()
        path, name = parts["path"], parts.get("layerName")
        # Anything more in the source is a filter, an archive or an option that only QGIS knows.
        if has_own_fields and Path(path).exists() and layer.source() in (path, f"{path}|layername={name}"):
            return layer.source()
    return _exported(layer, features)


def _exported(layer: Any, features: Any) -> str:
    """A copy with the layer's filter, joins and unsaved edits."""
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


class _Styler(core.QgsProcessingLayerPostProcessorInterface):
    def postProcessLayer(self, layer: Any, _context: Any, _feedback: Any) -> None:
        """Processing opens a result without the style that is stored with it."""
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
    """Titles by source."""
    if path.is_dir():
        files = filter(Path.is_file, sorted(path.iterdir()))
        return dict(layer for file in files for layer in _layers_at(file).items())
    if path.suffix.lower() == ".gpkg":
        found = core.QgsProviderRegistry.instance().providerMetadata("ogr").querySublayers(str(path))
        return {f"{path}|layername={one.name()}": one.name() for one in found if one.name() != "layer_styles"}
    is_layer = path.suffix.lower() in (".tif", ".tiff", ".shp", ".geojson", ".csv")
    return {str(path): path.stem} if is_layer else {}
