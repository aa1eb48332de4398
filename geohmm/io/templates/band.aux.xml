{# The end of GDAL's sidecar. Its category names are a list that starts at value 0. #}
  <PAMRasterBand band="1">
    {% if names and names | min >= 0 and names | max <= 65535 %}
    <CategoryNames>
      {% for value in range(names | max + 1) %}
      <Category>{{ names.get(value, "") }}</Category>
      {% endfor %}
    </CategoryNames>
    {% endif %}
    <GDALRasterAttributeTable tableType="thematic">
      {% for name, type, usage in columns %}
      <FieldDefn index="{{ loop.index0 }}"><Name>{{ name }}</Name><Type>{{ type }}</Type><Usage>{{ usage }}</Usage></FieldDefn>
      {% endfor %}
      {% for row in rows %}
      <Row index="{{ loop.index0 }}">{% for cell in row %}<F>{{ cell }}</F>{% endfor %}</Row>
      {% endfor %}
    </GDALRasterAttributeTable>
  </PAMRasterBand>
</PAMDataset>
