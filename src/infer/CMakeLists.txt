find_package(Eigen3 REQUIRED NO_MODULE)
dpdemo_library(infer
  SOURCES fold.cpp frechet.cpp judge.cpp network.cpp runner.cpp
  USES dpdemo_train
  PRIVATE Eigen3::Eigen dpdemo_cpu dpdemo_links)
