<qgis version="3.22" styleCategories="Symbology" creator="geohmm">
  <pipe>
    <rasterrenderer type="paletted" band="1" opacity="1">
      <colorPalette>
        <paletteEntry value="1" label="maize" color="#ffd21f" alpha="255" />
        <paletteEntry value="2" label="pasture" color="#b9dd7a" alpha="255" />
        <paletteEntry value="5" label="soybean" color="#45a83c" alpha="255" />
        <paletteEntry value="9" label="woodland" color="#14602e" alpha="255" />
        <paletteEntry value="255" label="(rejected)" color="#bdbdbd" alpha="255" />
      </colorPalette>
    </rasterrenderer>
  </pipe>
</qgis>