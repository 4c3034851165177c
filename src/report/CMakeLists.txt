find_package(nlohmann_json REQUIRED)
dpdemo_library(report
  SOURCES ceilings.cpp claims.cpp claims_json.cpp doctor.cpp estimates.cpp exercise.cpp inference.cpp json.cpp
          profile.cpp progress.cpp studies.cpp studies_json.cpp table.cpp text.cpp
  USES dpdemo_core
  PRIVATE nlohmann_json::nlohmann_json)

dpdemo_library(pages
  SOURCES charts/bars.cpp charts/canvas.cpp charts/plot.cpp charts/ruler.cpp charts/timeline.cpp figures.cpp
          claims_page.cpp page.cpp run_pages.cpp study_pages.cpp trace.cpp
  USES dpdemo_report
  PRIVATE nlohmann_json::nlohmann_json)
target_compile_options(dpdemo_pages PRIVATE -O1) # it compiles sooner, and a page still takes milliseconds
