find_package(nlohmann_json REQUIRED)
dpdemo_library(report
  SOURCES ceilings.cpp claims.cpp claims_json.cpp doctor.cpp exercise.cpp inference.cpp json.cpp profile.cpp
          progress.cpp table.cpp text.cpp
  USES dpdemo_core
  PRIVATE nlohmann_json::nlohmann_json)
target_sources(dpdemo_report PRIVATE estimates.cpp studies.cpp studies_json.cpp)

dpdemo_library(pages
  SOURCES charts/bars.cpp charts/canvas.cpp charts/plot.cpp charts/ruler.cpp charts/timeline.cpp figures.cpp
          claims_page.cpp page.cpp run_pages.cpp study_pages.cpp trace.cpp
  USES dpdemo_report
  PRIVATE nlohmann_json::nlohmann_json)
target_compile_options(dpdemo_pages PRIVATE -O1) # it compiles sooner, and a page still takes milliseconds
