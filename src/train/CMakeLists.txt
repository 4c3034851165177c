find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
dpdemo_library(train
  SOURCES checkpoint.cpp classifier.cpp divergence.cpp evaluation.cpp feed.cpp gan.cpp init_file.cpp
          inputs.cpp job.cpp model_card.cpp open_device.cpp pauses.cpp rate.cpp snapshot.cpp trainer.cpp
          variables.cpp weights.cpp
  USES dpdemo_data dpdemo_executor dpdemo_models
  PRIVATE dpdemo_cpu dpdemo_links nlohmann_json::nlohmann_json ZLIB::ZLIB)
