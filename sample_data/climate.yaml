vars: {files: monthly/*.nc}
input: ${files}
steps:
  - concat: {axis: time}
  - compute: month = month(time)
  - compute: {assignments: anomaly = tas - mean(tas), per: month}
  - save: out/climate/anomalies.nc
  - drop: anomaly
  - reduce: {method: mean, key: tas, groups: month}
output: out/climate/climatology.nc
