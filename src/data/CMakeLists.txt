find_package(ZLIB REQUIRED)
find_package(PNG REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)

dpdemo_library(data
  SOURCES dataset.cpp file.cpp generated.cpp idx.cpp parallel.cpp prefetcher.cpp preprocessing.cpp resize.cpp
          safetensors.cpp sampler.cpp writers.cpp
  USES dpdemo_core Threads::Threads
  PRIVATE ZLIB::ZLIB PNG::PNG nlohmann_json::nlohmann_json)

# These have loops over every pixel of every batch, which GCC vectorises only with these flags.
set_source_files_properties(generated.cpp resize.cpp sampler.cpp
  PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno;-fno-trapping-math")
