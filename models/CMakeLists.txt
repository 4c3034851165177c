dpdemo_library(models
  SOURCES cnn.cpp dcgan.cpp layer_list.cpp models.cpp network_file.cpp resnet.cpp stylegan2.cpp vgg.cpp
  USES dpdemo_graph
  PRIVATE dpdemo_toml)
