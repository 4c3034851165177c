find_package(CLI11 REQUIRED)

# A library, so that the tests can give its checks faulty devices and links.
find_package(nlohmann_json REQUIRED)
dpdemo_library(doctor
  SOURCES doctor_checks.cpp
  USES dpdemo_cpu dpdemo_executor dpdemo_links dpdemo_report
  PRIVATE dpdemo_check nlohmann_json::nlohmann_json)

add_executable(dpdemo
  agreement.cpp bench_command.cpp calibrate_command.cpp cards_command.cpp ceilings.cpp claims_command.cpp
  command_line.cpp comparison.cpp completion.cpp config_file.cpp display.cpp doctor_command.cpp estimating.cpp
  eval_command.cpp exercise_command.cpp flags.cpp folder_lock.cpp generate_command.cpp gpu_hardware.cpp
  hardware.cpp inference_setup.cpp int8_calibration.cpp losses.cpp machine.cpp main.cpp man_page.cpp
  oom_command.cpp options.cpp plan_command.cpp predict_command.cpp profile.cpp reports.cpp resume.cpp
  run_folder.cpp saved_run.cpp scale_command.cpp settings.cpp setup.cpp shipped.cpp sizing.cpp step_views.cpp
  study_folder.cpp sweep_command.cpp timing.cpp train_command.cpp workers.cpp)
file(RELATIVE_PATH data ${CMAKE_INSTALL_FULL_LIBEXECDIR}/dpdemo ${CMAKE_INSTALL_FULL_DATADIR}/dpdemo)
set_source_files_properties(shipped.cpp PROPERTIES COMPILE_DEFINITIONS DPDEMO_DATA_FROM_PROGRAM="${data}")
dpdemo_configure(dpdemo)
target_compile_definitions(dpdemo PRIVATE DPDEMO_VERSION="${PROJECT_VERSION}")
target_compile_options(dpdemo PRIVATE -O1) # none of this is in a loop that matters, and it compiles sooner
target_link_libraries(dpdemo PRIVATE
  dpdemo_claims dpdemo_cpu dpdemo_doctor dpdemo_estimate dpdemo_infer dpdemo_pages dpdemo_report dpdemo_toml
  dpdemo_train CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(dpdemo PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(TARGET dpdemo_cuda)
  add_dependencies(dpdemo dpdemo_cuda)
endif()
