dpdemo_library(graph
  USES dpdemo_core)
