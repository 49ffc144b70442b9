"""Tables of columns, through Arrow: delimited text and Parquet. Only a run that meets a table imports these."""
