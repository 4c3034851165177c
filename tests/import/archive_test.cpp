// Archives that were changed: by a user's other network, by damage, or on purpose.
#include <gmock/gmock.h>

#include "core/error.h"
#include "core/random.h"
#include "core/units.h"
#include "models/pt2/import.h"
#include "tests/support/program.h"
#include "train/classifier.h"

namespace dpdemo::test {
namespace {

using nlohmann::json;

// A fixture whose JSON may be edited.
class Edited {
 public:
  explicit Edited(const std::string& name)
      : read_(pt2::open_archive(source_path("tests/import/fixtures/" + name + ".pt2"))) {
    for (const char* path : {graph_path, weights_path}) documents[path] = json::parse(read_(path, MiB));
  }

  json& nodes() { return documents[graph_path]["graph_module"]["graph"]["nodes"]; }
  json& weight(const std::string& name) { return documents[weights_path]["config"].at(name); }

  json& first_call(const std::string& target) {
    for (json& node : nodes()) {
      if (node["target"] == "torch.ops.aten." + target) return node;
    }
    throw std::runtime_error("the fixture does not call " + target);
  }

  // Returns why it is refused, or nothing.
  std::string refusal() const {
    try {
      const Model model =
          import_network(pt2::parse_archive("edited.pt2", [&](const std::string& path, int64_t limit) {
            return documents.contains(path) ? documents.at(path).dump() : read_(path, limit);
          }));
      const Graph graph =
          Classifier{model, {model.resolution, model.imported->width, model.channels}, 7}({.images = 2});
      for (const Variable& variable : graph.variables) {
        if (variable.initial && graph.tensors[variable.value].bytes() < MiB) variable.initial();
      }
    } catch (const Error& error) {
      if (error.kind() != Failure::input) throw;
      return error.what();
    }
    return "";
  }

  static constexpr const char* graph_path = "models/model.json";
  static constexpr const char* weights_path = "data/weights/model_weights_config.json";
  json documents;

 private:
  pt2::ReadEntry read_;
};

void expect_refusal(const std::string& fixture, const std::function<void(Edited&)>& edit,
                    const std::string& words) {
  Edited archive(fixture);
  ASSERT_EQ(archive.refusal(), "");
  edit(archive);
  EXPECT_THAT(archive.refusal(), testing::HasSubstr(words));
}

TEST(Archive, APickleIsNeverRead) {
  expect_refusal(
      "noisy", [](Edited& one) { one.weight("0.weight")["use_pickle"] = true; }, "pickles are not read");
}

TEST(Archive, AnotherSchemaIsRefused) {
  expect_refusal(
      "noisy", [](Edited& one) { one.documents[one.graph_path]["schema_version"]["major"] = 9; }, "schema");
}

TEST(Archive, AWeightMayNotReachPastItsBytes) {
  expect_refusal(
      "noisy", [](Edited& one) { one.weight("0.bias")["tensor_meta"]["storage_offset"]["as_int"] = 1; },
      "lacks the values of '0.bias'");
}

TEST(Archive, ALastLayerIsReplacedOnlyIfItsShapesAgree) {
  const auto edit = [](Edited& one) {
    json& bias = one.documents[one.graph_path]["graph_module"]["graph"]["tensor_values"].at("p_fc_bias");
    bias["sizes"] = bias["strides"] = json::array();
  };
  expect_refusal("functional", edit, "export it with 7");
}

TEST(Archive, AnArgumentThatNoRuleReadsIsRefused) {
  const auto edit = [](Edited& one) {
    one.first_call("avg_pool2d.default")["inputs"].push_back(
        {{"name", "divisor_override"}, {"arg", {{"as_int", 3}}}});
  };
  expect_refusal("functional", edit, "its argument 'divisor_override' is not supported");
}

TEST(Archive, AResultMustHavePyTorchsShape) {
  const auto edit = [](Edited& one) {
    one.first_call("conv2d.default")["inputs"][3]["arg"]["as_ints"] = {1, 1};
  };
  expect_refusal("noisy", edit,
                 "module '0' of 'edited.pt2': its result would be [3,8,14,18], but PyTorch's was [3,8,7,9]");
}

TEST(Archive, NothingButBatchNormMixesImages) {
  const auto edit = [](Edited& one) { one.first_call("mean.dim")["inputs"][1]["arg"]["as_ints"] = {0, 3}; };
  expect_refusal("functional", edit, "across the images of a batch");
}

TEST(Archive, ATensorThatWasChangedThroughAnotherNameIsNotRead) {
  // The gate's input is one half of a chunk, whose other half is read afterwards.
  const auto edit = [](Edited& one) {
    one.first_call("silu.default")["target"] = "torch.ops.aten.silu_.default";
  };
  expect_refusal("functional", edit, "changed in place through another view");
  EXPECT_THAT(Edited("stale").refusal(), testing::HasSubstr("changed in place through another view"));
}

// Any other exception, or a crash, fails this. scripts/fuzz goes further, under sanitizers.
TEST(Archive, AnyOneChangedValueIsTakenOrRefused) {
  const std::vector<json> odd{0,         1,         -1,  2,   3,      5, 4097, int64_t{1} << 40,
                              INT64_MAX, INT64_MIN, 0.5, "x", nullptr};
  int refused = 0;
  int tried = 0;
  for (const char* name : {"sequential", "functional"}) {
    Edited archive(name);
    std::vector<json*> leaves;
    const std::function<void(json&)> collect = [&](json& value) {
      if (!value.is_structured()) return leaves.push_back(&value);
      for (json& part : value) collect(part);
    };
    collect(archive.documents);
    for (uint64_t draw = 0; draw < 60; ++draw, ++tried) {
      json& leaf = *leaves[random_bits(1, draw) % leaves.size()];
      const json& other =
          leaf.is_string() ? *leaves[random_bits(2, draw) % leaves.size()] : odd[draw % odd.size()];
      const json before = std::exchange(leaf, json(other));
      refused += archive.refusal().empty() ? 0 : 1;
      leaf = before;
    }
  }
  EXPECT_GT(refused, tried / 10);
  EXPECT_LT(refused, tried);
}

}  // namespace
}  // namespace dpdemo::test
