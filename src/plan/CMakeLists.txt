dpdemo_library(plan USES dpdemo_graph)
