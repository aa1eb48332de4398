<PAMDataset>
  <PAMRasterBand band="1">
    <CategoryNames>
      <Category />
      <Category>1</Category>
      <Category>2</Category>
      <Category>3</Category>
      <Category>4</Category>
      <Category>5</Category>
      <Category>6</Category>
      <Category>7</Category>
    </CategoryNames>
    <GDALRasterAttributeTable tableType="thematic">
      <FieldDefn index="0">
        <Name>Value</Name>
        <Type>0</Type>
        <Usage>5</Usage>
      </FieldDefn>
      <FieldDefn index="1">
        <Name>Count</Name>
        <Type>1</Type>
        <Usage>1</Usage>
      </FieldDefn>
      <FieldDefn index="2">
        <Name>Class</Name>
        <Type>2</Type>
        <Usage>2</Usage>
      </FieldDefn>
      <FieldDefn index="3">
        <Name>Red</Name>
        <Type>0</Type>
        <Usage>6</Usage>
      </FieldDefn>
      <FieldDefn index="4">
        <Name>Green</Name>
        <Type>0</Type>
        <Usage>7</Usage>
      </FieldDefn>
      <FieldDefn index="5">
        <Name>Blue</Name>
        <Type>0</Type>
        <Usage>8</Usage>
      </FieldDefn>
      <Row index="0">
        <F>1</F>
        <F>17350387</F>
        <F>1</F>
        <F>230</F>
        <F>159</F>
        <F>0</F>
      </Row>
      <Row index="1">
        <F>2</F>
        <F>177043</F>
        <F>2</F>
        <F>0</F>
        <F>158</F>
        <F>115</F>
      </Row>
      <Row index="2">
        <F>3</F>
        <F>5502752</F>
        <F>3</F>
        <F>0</F>
        <F>114</F>
        <F>178</F>
      </Row>
      <Row index="3">
        <F>4</F>
        <F>1378965</F>
        <F>4</F>
        <F>240</F>
        <F>228</F>
        <F>66</F>
      </Row>
      <Row index="4">
        <F>5</F>
        <F>24594922</F>
        <F>5</F>
        <F>204</F>
        <F>121</F>
        <F>167</F>
      </Row>
      <Row index="5">
        <F>6</F>
        <F>752686</F>
        <F>6</F>
        <F>86</F>
        <F>180</F>
        <F>233</F>
      </Row>
      <Row index="6">
        <F>7</F>
        <F>221433</F>
        <F>7</F>
        <F>213</F>
        <F>94</F>
        <F>0</F>
      </Row>
    </GDALRasterAttributeTable>
  </PAMRasterBand>
</PAMDataset>