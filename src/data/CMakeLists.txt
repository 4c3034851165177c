find_path(DPDEMO_BOOST_INCLUDE boost/spirit/home/x3.hpp REQUIRED) # headers alone
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)

# Makes the target data::NAME, for libraries whose CMake package is missing or broken on some systems.
function(find_data_library name header)
  find_path(DPDEMO_${name}_INCLUDE ${header} REQUIRED)
  find_library(DPDEMO_${name}_LIBRARY ${name} REQUIRED)
  add_library(data::${name} UNKNOWN IMPORTED GLOBAL)
  set_target_properties(data::${name} PROPERTIES
    IMPORTED_LOCATION ${DPDEMO_${name}_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${DPDEMO_${name}_INCLUDE})
endfunction()
find_data_library(exif libexif/exif-data.h)
find_data_library(FLAC FLAC/stream_decoder.h)
find_data_library(sndfile sndfile.h)
find_data_library(utf8proc utf8proc.h)
find_data_library(tiff tiffio.h)
find_data_library(webp webp/decode.h)
find_data_library(webpdemux webp/demux.h)
find_data_library(zip zip.h)

dpdemo_library(data
  USES dpdemo_core Threads::Threads
  PRIVATE Eigen3::Eigen JPEG::JPEG PNG::PNG ZLIB::ZLIB nlohmann_json::nlohmann_json data::sndfile data::webpdemux
          data::webp data::zip data::exif data::FLAC data::tiff data::utf8proc)
target_include_directories(dpdemo_data SYSTEM PRIVATE ${DPDEMO_BOOST_INCLUDE})

# These have loops over every pixel of every batch, which GCC vectorises only with these flags.
set_source_files_properties(generated.cpp resize.cpp sampler.cpp
  PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno;-fno-trapping-math")
