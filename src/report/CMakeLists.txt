find_package(nlohmann_json REQUIRED)
dpdemo_library(report
  SOURCES doctor.cpp inference.cpp json.cpp progress.cpp table.cpp text.cpp
  USES dpdemo_core
  PRIVATE nlohmann_json::nlohmann_json)
