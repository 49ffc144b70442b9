"""Monthly netCDF files give the climatology and the anomalies that xarray gives."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

JOB = Path(__file__).parents[2] / "sample_data" / "climate.yaml"


def write_months(**options):
    """Write a file for each month, each with its own time units and bounds, and return them joined."""
    rng, months = np.random.default_rng(0), []
    Path("monthly").mkdir()
    for month in pd.period_range("2020-11", "2022-12", freq="M"):
        time = pd.date_range(month.start_time, month.end_time, freq="10D")
        values = rng.normal(280, 5, (len(time), 2, 3)).astype(np.float32)
        values[:, 0, 0] = values[0, 1, 1] = np.nan
        data = xr.Dataset(
            {
                "tas": (("time", "lat", "lon"), values, {"units": "K"}),
                "time_bnds": (("time", "bnds"), np.stack([time, time + pd.Timedelta("1D")], 1)),
            },
            {"time": ("time", time, {"bounds": "time_bnds"}), "lat": [0.0, 1], "lon": [0.0, 1, 2]},
        )
        data.time.encoding["units"] = f"days since {month}-01"
        data.to_netcdf(f"monthly/{month}.nc", **options)
        months.append(data.tas)
    return xr.concat(months, "time")


@pytest.mark.parametrize("options", [{}, {"unlimited_dims": ["time"]}, {"format": "NETCDF3_CLASSIC"}])
def test_the_job_agrees_with_xarray(cli, options):
    by_month = write_months(**options).groupby("time.month")
    shutil.copy(JOB, ".")
    cli("run climate.yaml")
    xr.testing.assert_allclose(xr.load_dataset("out/climate/climatology.nc").tas, by_month.mean())
    anomalies = xr.load_dataset("out/climate/anomalies.nc").set_coords("month").anomaly
    xr.testing.assert_allclose(anomalies, by_month - by_month.mean(), atol=1e-4)

    cli("reduce out/climate/anomalies.nc mean --key tas --groups month --as normal -o both.nc")
    xr.testing.assert_allclose(xr.load_dataset("both.nc").normal.rename(normal_groups="month"), by_month.mean())
