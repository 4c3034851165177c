// The ways in which published files set a network's names apart from what lies beside it.
#include "tests/infer/fixture.h"
#include "train/published_names.h"

namespace dpdemo::test {
namespace {

using testing::ElementsAre;

// Of a file that has the network once under each prefix.
Renamed renamed_from(const std::vector<std::string>& prefixes) {
  const std::set<std::string> wanted{"conv1.weight", "bn1.running_mean", "fc.weight", "fc.bias"};
  std::vector<StoredTensor> tensors;
  for (const std::string& prefix : prefixes) {
    for (const std::string& name : wanted) tensors.push_back({prefix + name, {1}});
  }
  const Scratch scratch;
  const std::filesystem::path path = scratch.path() / "w.safetensors";
  SafetensorsWriter::create(path, tensors, {});
  return under_our_names(SafetensorsReader(path), wanted);
}

TEST(Prefixes, NeedNotEndInADot) {
  for (const std::string prefix : {"net_", "encoder/", "model.net:"}) {
    const Renamed renamed = renamed_from({prefix});
    EXPECT_EQ(renamed.tensors.size(), 4U);
    EXPECT_EQ(renamed.tensors.at("bn1.running_mean").name, prefix + "bn1.running_mean");
  }
}

TEST(Prefixes, AMovingAverageWithinTheNetworksPrefixIsLeftOut) {
  for (const std::string prefix : {"", "state_dict."}) {
    const std::string average = prefix + "ema.";
    const Renamed renamed = renamed_from({prefix, average});
    EXPECT_EQ(renamed.tensors.size(), 4U);
    EXPECT_THAT(renamed.outside, ElementsAre(average + "bn1.running_mean", average + "conv1.weight",
                                             average + "fc.bias", average + "fc.weight"));
  }
}

}  // namespace
}  // namespace dpdemo::test
