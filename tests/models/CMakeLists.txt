dpdemo_test(network_file USES dpdemo_models)
target_compile_definitions(network_file_test PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
