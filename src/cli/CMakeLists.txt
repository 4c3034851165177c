find_package(CLI11 REQUIRED)

# A library, so that the tests can give its checks faulty devices and links.
find_package(nlohmann_json REQUIRED)
dpdemo_library(doctor
  SOURCES doctor_checks.cpp
  USES dpdemo_cpu dpdemo_executor dpdemo_links dpdemo_report
  PRIVATE dpdemo_check nlohmann_json::nlohmann_json)

add_executable(dpdemo
  command_line.cpp config_file.cpp doctor_command.cpp flags.cpp hardware.cpp main.cpp oom_command.cpp options.cpp
  plan_command.cpp run_folder.cpp settings.cpp setup.cpp sizing.cpp timing.cpp train_command.cpp)
target_sources(dpdemo PRIVATE agreement.cpp completion.cpp gpu_hardware.cpp machine.cpp man_page.cpp shipped.cpp)
target_sources(dpdemo PRIVATE bench_command.cpp ceilings.cpp profile.cpp)
target_sources(dpdemo PRIVATE display.cpp folder_lock.cpp resume.cpp)
target_sources(dpdemo PRIVATE eval_command.cpp generate_command.cpp inference_setup.cpp predict_command.cpp
                              int8_calibration.cpp saved_run.cpp)
file(RELATIVE_PATH data ${CMAKE_INSTALL_FULL_LIBEXECDIR}/dpdemo ${CMAKE_INSTALL_FULL_DATADIR}/dpdemo)
set_source_files_properties(shipped.cpp PROPERTIES COMPILE_DEFINITIONS DPDEMO_DATA_FROM_PROGRAM="${data}")
target_sources(dpdemo PRIVATE calibrate_command.cpp cards_command.cpp comparison.cpp estimating.cpp losses.cpp
                              scale_command.cpp sweep_command.cpp workers.cpp)
dpdemo_configure(dpdemo)
target_compile_definitions(dpdemo PRIVATE DPDEMO_VERSION="${PROJECT_VERSION}")
target_compile_options(dpdemo PRIVATE -O1) # none of this is in a loop that matters, and it compiles sooner
target_link_libraries(dpdemo PRIVATE dpdemo_cpu dpdemo_doctor dpdemo_estimate dpdemo_report dpdemo_train CLI11::CLI11
                                     dpdemo_infer dpdemo_toml nlohmann_json::nlohmann_json)
set_target_properties(dpdemo PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(TARGET dpdemo_cuda)
  add_dependencies(dpdemo dpdemo_cuda)
endif()
