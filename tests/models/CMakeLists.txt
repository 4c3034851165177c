dpdemo_test(network_file SOURCES layer_gradient_test.cpp network_file_test.cpp USES dpdemo_models dpdemo_reference)
target_compile_definitions(network_file_test PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
