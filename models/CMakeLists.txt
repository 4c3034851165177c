dpdemo_library(models
  USES dpdemo_graph
  PRIVATE dpdemo_toml)
