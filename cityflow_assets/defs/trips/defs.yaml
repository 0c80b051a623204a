type: cityflow_assets.components.PythonPipeline
attributes:
  pipeline: cityflow_assets.defs.trips.assets:TRIPS
