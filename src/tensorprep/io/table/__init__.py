"""Tables of columns, through Arrow: delimited text, Parquet, Arrow and JSON Lines. Imported only when needed."""
