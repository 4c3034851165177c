find_package(nlohmann_json REQUIRED)
dpdemo_library(report
  SOURCES ceilings.cpp doctor.cpp inference.cpp json.cpp profile.cpp progress.cpp table.cpp text.cpp
  USES dpdemo_core
  PRIVATE nlohmann_json::nlohmann_json)
target_sources(dpdemo_report PRIVATE estimates.cpp studies.cpp studies_json.cpp)
