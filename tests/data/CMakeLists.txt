find_package(ZLIB REQUIRED)

dpdemo_test(data
  SOURCES arrays_test.cpp data_files.cpp dataset_test.cpp folders_test.cpp media_test.cpp safetensors_test.cpp
          sampler_test.cpp
  USES dpdemo_data ZLIB::ZLIB data::sndfile)
target_compile_definitions(data_test PRIVATE DPDEMO_DATA_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
