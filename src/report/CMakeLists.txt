find_package(nlohmann_json REQUIRED)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
dpdemo_library(report SOURCES ${sources} USES dpdemo_core PRIVATE nlohmann_json::nlohmann_json)
target_compile_options(dpdemo_report PRIVATE -O1) # it compiles sooner, and a page still takes milliseconds
add_library(dpdemo_pages ALIAS dpdemo_report)
