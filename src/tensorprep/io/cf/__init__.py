"""The CF conventions, by which netCDF and xarray store packed values, gaps and times as plain numbers."""
