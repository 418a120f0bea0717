"""Tables to and from cases: CSV, Excel, JSON, Parquet and DataFrames."""
