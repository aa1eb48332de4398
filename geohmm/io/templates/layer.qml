{# A QGIS style for a LayerStyle. The last category, "", takes any other value. #}
{% set kind = "marker" if "Point" in geometry else "line" if "LineString" in geometry else "fill" %}
<qgis version="3.22" creator="geohmm layer">
  <renderer-v2 type="categorizedSymbol" attr="{{ field }}">
    {% set values = colours | list + ([] if "" in colours else [""]) %}
    <categories>
      {% for value in values %}
      <category value="{{ value }}" symbol="{{ loop.index0 }}" label="{{ labels.get(value, value | string or 'other') }}" render="true"/>
      {% endfor %}
    </categories>
    <symbols>
      {% for value in values %}
      <symbol type="{{ kind }}" name="{{ loop.index0 }}" alpha="{{ 0.4 if see_through else 1 }}">
        <layer class="Simple{{ kind | title }}">
          <Option type="Map">
            <Option type="QString" name="{{ 'line_color' if kind == 'line' else 'color' }}" value="{{ colours.get(value, '#bdbdbd') }}"/>
            {% if kind == "marker" %}
            <Option type="QString" name="outline_color" value="#000000"/>
            <Option type="QString" name="size" value="2.6"/>
            {% elif kind == "line" %}
            <Option type="QString" name="line_width" value="0.6"/>
            {% else %}
            <Option type="QString" name="outline_color" value="#40000000"/>
            <Option type="QString" name="outline_width" value="0"/>
            {% endif %}
          </Option>
        </layer>
        {% if outlined %}
        <layer class="SimpleLine">
          <Option type="Map">
            <Option type="QString" name="line_color" value="#e00000"/>
            <Option type="QString" name="line_width" value="1"/>
            <Option type="QString" name="draw_inside_polygon" value="1"/>
          </Option>
          <data_defined_properties>
            <Option type="Map">
              <Option name="properties" type="Map">
                <Option name="enabled" type="Map">
                  <Option name="active" type="bool" value="true"/>
                  <Option name="type" type="int" value="3"/>
                  <Option name="expression" type="QString" value="if({{ outlined }}, 1, 0)"/>
                </Option>
              </Option>
            </Option>
          </data_defined_properties>
        </layer>
        {% endif %}
      </symbol>
      {% endfor %}
    </symbols>
  </renderer-v2>
  <fieldConfiguration>
    {% for name, entries in choices.items() %}
    <field name="{{ name }}">
      <editWidget type="ValueMap">
        <config>
          <Option type="Map">
            <Option type="List" name="map">
              {% for shown, stored in entries.items() %}
              <Option type="Map"><Option type="QString" name="{{ shown }}" value="{{ stored }}"/></Option>
              {% endfor %}
            </Option>
          </Option>
        </config>
      </editWidget>
    </field>
    {% endfor %}
    {% for name in hidden %}
    <field name="{{ name }}"><editWidget type="Hidden"/></field>
    {% endfor %}
  </fieldConfiguration>
  <editable>
    {% for name in read_only %}
    <field name="{{ name }}" editable="0"/>
    {% endfor %}
  </editable>
  <attributetableconfig>
    <columns>
      {% for name in hidden %}
      <column type="field" name="{{ name }}" hidden="1" width="-1"/>
      {% endfor %}
    </columns>
  </attributetableconfig>
</qgis>
