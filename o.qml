<qgis version="3.22" styleCategories="Symbology" creator="geohmm">
  <pipe>
    <rasterrenderer type="paletted" band="1" opacity="1">
      <colorPalette>
        <paletteEntry value="1" label="1" color="#e69f00" alpha="255" />
        <paletteEntry value="2" label="2" color="#009e73" alpha="255" />
        <paletteEntry value="3" label="3" color="#0072b2" alpha="255" />
        <paletteEntry value="4" label="4" color="#f0e442" alpha="255" />
        <paletteEntry value="5" label="5" color="#cc79a7" alpha="255" />
        <paletteEntry value="6" label="6" color="#56b4e9" alpha="255" />
        <paletteEntry value="7" label="7" color="#d55e00" alpha="255" />
      </colorPalette>
    </rasterrenderer>
  </pipe>
</qgis>