dpdemo_library(parallel USES dpdemo_plan)
