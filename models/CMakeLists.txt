find_package(nlohmann_json 3.10 REQUIRED)
dpdemo_find_library(zip zip.h)

dpdemo_library(models
  USES dpdemo_graph
  PRIVATE dpdemo_toml nlohmann_json::nlohmann_json system::zip)
# They run once for each graph, and are slow to optimise.
target_compile_options(dpdemo_models PRIVATE -O1)
