"""Reading CSV and Parquet tables as spreadsheets and programs write them."""
