<qgis version="3.22" styleCategories="Symbology" creator="geohmm">
  <pipe>
    <rasterrenderer type="paletted" band="1" opacity="1">
      <colorPalette>
        {% for value, name, colour in entries %}
        <paletteEntry value="{{ value }}" label="{{ name }}" color="{{ colour }}" alpha="255"/>
        {% endfor %}
      </colorPalette>
    </rasterrenderer>
  </pipe>
</qgis>
