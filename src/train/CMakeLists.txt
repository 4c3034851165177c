find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
dpdemo_library(train
  SOURCES classifier.cpp evaluation.cpp feed.cpp gan.cpp inputs.cpp job.cpp rate.cpp trainer.cpp
          variables.cpp weights.cpp
          checkpoint.cpp divergence.cpp init_file.cpp model_card.cpp open_device.cpp pauses.cpp snapshot.cpp
  USES dpdemo_data dpdemo_executor dpdemo_models
  PRIVATE dpdemo_cpu dpdemo_links nlohmann_json::nlohmann_json ZLIB::ZLIB)
