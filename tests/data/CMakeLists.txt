find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)

dpdemo_test(data
  USES dpdemo_data ZLIB::ZLIB PNG::PNG system::FLAC system::sndfile system::tiff)
target_compile_definitions(data_test PRIVATE DPDEMO_DATA_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
