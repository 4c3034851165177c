find_package(Eigen3 REQUIRED NO_MODULE)
find_package(nlohmann_json REQUIRED)
dpdemo_library(infer
  SOURCES calibration.cpp fold.cpp frechet.cpp int8_layers.cpp int8_weights.cpp judge.cpp network.cpp quantize.cpp
          runner.cpp
  USES dpdemo_train
  PRIVATE Eigen3::Eigen dpdemo_links nlohmann_json::nlohmann_json)
