# What a back end needs: the Device and Link interfaces, which are headers alone.
add_library(dpdemo_runtime INTERFACE)
target_link_libraries(dpdemo_runtime INTERFACE dpdemo_graph)

find_package(nlohmann_json REQUIRED)
dpdemo_library(executor
  USES dpdemo_runtime dpdemo_plan
  PRIVATE dpdemo_cpu nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
