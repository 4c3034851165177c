// --init and --freeze.
#include <bit>
#include <cmath>
#include <numeric>

#include "core/half.h"
#include "data/safetensors.h"
#include "tests/infer/fixture.h"
#include "train/classifier.h"
#include "train/init_file.h"
#include "train/weights.h"

namespace dpdemo::test {
namespace {

using nlohmann::json;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class Transfer : public WithProgram {
 protected:
  // A step that overflows changes nothing, so the run saves what it started from.
  static constexpr const char* no_update = " --steps 1 --precision fp16 --loss-scale 1e12";

  // A run's weights as another program would save them. `edit` may change the header.
  void export_as(const std::string& run, const std::string& name, const std::string& dtype,
                 const std::function<void(json&)>& edit = {}) {
    const SafetensorsReader file(scratch_.path() / run / "model.safetensors");
    json header{
        {"bn1.num_batches_tracked", {{"dtype", "I64"}, {"shape", json::array()}, {"data_offsets", {0, 8}}}}};
    std::string bytes(8, '\0');
    for (const StoredTensor& tensor : file.tensors()) {
      const size_t begin = bytes.size();
      for (float value : file.read(tensor.name)) {
        const uint32_t bits = dtype == "F32" ? std::bit_cast<uint32_t>(value)
                                             : (dtype == "F16" ? float_to_f16(value) : float_to_bf16(value));
        bytes.append(reinterpret_cast<const char*>(&bits), dtype == "F32" ? 4 : 2);
      }
      header[tensor.name] = {
          {"dtype", dtype}, {"shape", tensor.shape}, {"data_offsets", {begin, bytes.size()}}};
    }
    if (edit) edit(header);
    const uint64_t length = header.dump().size();
    scratch_.write(name, std::string(reinterpret_cast<const char*>(&length), 8) + header.dump() + bytes);
  }

  void export_renamed(const std::function<std::string(const std::string&)>& rename) {
    export_as("source", "w.safetensors", "F32", [&](json& header) {
      json renamed;
      for (const auto& entry : header.items()) renamed[rename(entry.key())] = entry.value();
      header = renamed;
    });
  }

  std::string said() { return read_file(scratch_.path() / "stderr.txt"); }
};

TEST_F(Transfer, InitTakesEachTypeAndSaysWhatItLoaded) {
  const Weights source = train_small("--out source").weights;
  for (const std::string dtype : {"F32", "F16", "BF16"}) {
    export_as("source", "w.safetensors", dtype);
    Weights expected = source;
    for (auto& entry : expected) {
      for (float& value : entry.second) {
        if (dtype != "F32")
          value = dtype == "F16" ? f16_to_float(float_to_f16(value)) : bf16_to_float(float_to_bf16(value));
      }
    }
    EXPECT_EQ(train_small(std::string("--init w.safetensors") + no_update).weights, expected);
    EXPECT_THAT(said(),
                testing::ContainsRegex("Loaded ([0-9,]+) of .* from w.safetensors \\(" + dtype + "\\)"));
  }
}

TEST_F(Transfer, AHeadForOtherClassesStartsAfresh) {
  Weights expected = train_small("--out source").weights;
  write_idx(scratch_.path() / "three", 30, 0, 8, 3);
  const Weights fresh = train_small(std::string("--data three") + no_update).weights;
  for (const char* name : {"fc2.weight", "fc2.bias"}) expected[name] = fresh.at(name);
  for (const char* layout : {"", "--gpus 2 --mode model", "--gpus 2 --mode sharded"}) {
    EXPECT_EQ(train_small(fmt::format("--data three --init source/model.safetensors {}{}", layout, no_update))
                  .weights,
              expected);
    EXPECT_THAT(said(), HasSubstr("'fc2' is for 4 classes and the data has 3"));
  }
  expect_refused("--model net.toml --data three --init source/model.safetensors --freeze fc2",
                 "'fc2.weight' starts afresh");
}

TEST_F(Transfer, AnyOtherMismatchNamesTheTensor) {
  train_small("--out source");
  const auto expect_named = [&](const std::string& message, const std::function<void(json&)>& edit) {
    export_as("source", "w.safetensors", "F32", edit);
    expect_refused("--model net.toml --data data --init w.safetensors", message);
  };
  expect_named("no tensor 'bn1.running_var'", [](json& header) {
    header["other"] = header["bn1.running_var"];
    header.erase("bn1.running_var");
  });
  expect_named("no place for 'other'", [](json& header) {
    header["other"] = header["bn1.num_batches_tracked"];
    header.erase("bn1.num_batches_tracked");
  });
  expect_named("'fc1.weight' is [48,20]", [](json& header) { header["fc1.weight"]["shape"] = {48, 20}; });
  expect_named("'fc2.weight' is [8,10]", [](json& header) { header["fc2.weight"]["shape"] = {8, 10}; });
}

TEST_F(Transfer, GreyDataCanUseColourWeights) {
  train_small("--channels 3 --normalize imagenet --out source");
  export_as("source", "w.safetensors", "F32");
  expect_refused("--model net.toml --data data --init w.safetensors", "Add --channels 3");
  for (const std::string file : {"w.safetensors", "source/model.safetensors"}) {
    train_small("--channels 3 --init " + file);
    EXPECT_THAT(said(), HasSubstr("--normalize imagenet"));
    train_small("--channels 3 --normalize imagenet --init " + file);
    EXPECT_THAT(said(), Not(HasSubstr("--normalize imagenet")));
  }
}

TEST_F(Transfer, PrefixesAndWrappersChangeNothing) {
  const Weights source = train_small("--out source").weights;
  const std::string init = std::string("--init w.safetensors") + no_update;
  for (const std::string prefix : {"module.", "state_dict.module._orig_mod.model."}) {
    export_renamed([&](const std::string& name) { return prefix + name; });
    EXPECT_EQ(train_small(init).weights, source) << prefix;
  }
  export_renamed([](const std::string& name) { return name.starts_with("fc2") ? name : "backbone." + name; });
  EXPECT_EQ(train_small(init).weights, source);
}

TEST_F(Transfer, AMissingLastLayerStartsAfresh) {
  Weights expected = train_small("--out source").weights;
  const Weights fresh = train_small(no_update).weights;
  for (const char* name : {"fc2.weight", "fc2.bias"}) expected[name] = fresh.at(name);
  export_renamed(
      [](const std::string& name) { return name.starts_with("fc2") ? "projection." + name + ".0" : name; });
  EXPECT_EQ(train_small(std::string("--init w.safetensors") + no_update).weights, expected);
  EXPECT_THAT(said(), HasSubstr("has no last layer ('fc2')"));
  EXPECT_THAT(said(), HasSubstr("Left out 2 tensor(s)"));
}

// The last layer's biases tell its rows apart. Fresh values are -1.
TEST_F(Transfer, TheLastLayersRowsFollowTheClassesNames) {
  using Names = std::vector<std::string>;
  const auto rows = [&](const Names& stored, const Names& wanted) {
    const auto graph_for = [&](const Names& classes) {
      const Model model = find_model((scratch_.path() / "net.toml").string());
      return Classifier{model, {8, 8, 1}, static_cast<int>(classes.size())}({});
    };
    const std::filesystem::path path = scratch_.path() / "w.safetensors";
    SafetensorsWriter::create(path, file_tensors(graph_for(stored)),
                              to_metadata({stored, {.shape = {8, 8, 1}}}, "net"));
    SafetensorsWriter writer(path);
    std::vector<float> numbers(stored.size());
    std::iota(numbers.begin(), numbers.end(), 0.0F);
    writer.write("fc2.bias", numbers);
    writer.close();

    const Graph graph = graph_for(wanted);
    const InitFile file(path, graph, wanted);
    const Variable& bias = graph.variables.back();
    const auto fresh = [&] { return std::vector<float>(wanted.size(), -1); };
    return file.supplies(bias) ? file.read({bias, {graph.tensors[bias.value]}}, {bias.name}, fresh) : fresh();
  };
  EXPECT_THAT(rows({"cat", "dog", "eel"}, {"eel", "cat", "dog"}), ElementsAre(2, 0, 1));
  EXPECT_THAT(rows({"0", "1", "2"}, {"2", "0", "1"}), ElementsAre(2, 0, 1));
  EXPECT_THAT(rows({"cat", "dog", "eel"}, {"ant", "dog"}), ElementsAre(-1, 1));
  EXPECT_THAT(rows({"cat", "dog"}, {"ant", "bee"}), ElementsAre(-1, -1));
  EXPECT_THAT(rows({"0", "1"}, {"ant", "bee"}), ElementsAre(0, 1));
  EXPECT_THAT(rows({"0", "1", "2"}, {"0", "1"}), ElementsAre(-1, -1));
}

TEST_F(Transfer, OtherLibrariesNamesBecomeTorchvisions) {
  const auto expect_names = [&](const std::map<std::string, StoredTensor>& expected,
                                std::vector<StoredTensor> stored = {}) {
    std::set<std::string> wanted;
    for (const auto& [name, tensor] : expected) {
      wanted.insert(name);
      if (std::ranges::count(stored, tensor.name, &StoredTensor::name) == 0) stored.push_back(tensor);
    }
    SafetensorsWriter::create(scratch_.path() / "w.safetensors", stored, {});
    EXPECT_EQ(under_our_names(SafetensorsReader(scratch_.path() / "w.safetensors"), wanted).tensors,
              expected);
  };
  expect_names({{"features.0.weight", {"features.module.0.weight", {1}}},
                {"classifier.0.weight", {"pre_logits.fc1.weight", {5, 98}}},
                {"classifier.3.bias", {"pre_logits.fc2.bias", {5}}},
                {"classifier.6.weight", {"head.fc.weight", {3, 5}}}},
               {{"pre_logits.fc1.weight", {5, 2, 7, 7}}});
  expect_names({{"conv1.weight", {"resnet.embedder.embedder.convolution.weight", {1}}},
                {"layer4.2.bn3.bias", {"resnet.encoder.stages.3.layers.2.layer.2.normalization.bias", {1}}},
                {"layer2.0.downsample.0.weight",
                 {"resnet.encoder.stages.1.layers.0.shortcut.convolution.weight", {1}}},
                {"fc.bias", {"classifier.1.bias", {1}}}});
  // Of a network and its moving average, the network is meant. Of two others, we cannot tell which is.
  expect_names({{"fc.bias", {"model.fc.bias", {1}}}}, {{"ema.fc.bias", {1}}});
  EXPECT_THAT(
      [&] {
        expect_names({{"fc.bias", {"student.fc.bias", {1}}}}, {{"teacher.fc.bias", {1}}});
      },
      testing::ThrowsMessage<Error>(HasSubstr("under 'student.' and 'teacher.'")));
}

TEST_F(Transfer, FrozenLayersCostNoGradientsOptimizerStateOrSavedActivations) {
  const std::string plan = "plan --model resnet18 --data synthetic --batch 8";
  const json frozen = answer(plan + " --freeze backbone");
  const json& bytes = frozen["devices"][0]["bytes"];
  const int64_t head = 512 * 1000 + 1000;
  EXPECT_EQ(frozen["frozen_parameters"], frozen["parameters"].get<int64_t>() - head);
  EXPECT_NEAR(bytes["gradients"], 4 * head, 1024);
  EXPECT_NEAR(bytes["optimizer"], 4 * head, 1024);

  // All that is saved is what the head reads, and its logits.
  const auto saved = [](const json& result) {
    int64_t sum = 0;
    for (const json& layer : result["layers"]) sum += layer["saved_bytes"].get<int64_t>();
    return sum;
  };
  EXPECT_EQ(saved(frozen), 8 * (512 + 1000) * 4);

  // A gradient passes through frozen layers in the middle, for which a ReLU keeps one bit of 32.
  const json all = answer(plan);
  const json middle = answer(plan + " --freeze layer2");
  for (size_t layer = 0; layer < all["layers"].size(); ++layer) {
    if (all["layers"][layer]["name"] != "layer2.1.conv1") continue;
    EXPECT_EQ(middle["layers"][layer]["saved_bytes"], 8 * 28 * 28 * 128 / 8);
  }
  EXPECT_LT(saved(middle), saved(all));
  expect_refused(plan + " --freeze layer5", "'layer5' names no weights");
  expect_refused(plan + " --freeze backbone,fc", "nothing to train");
}

// The back end, and the layers to freeze.
class Freezing : public Transfer, public testing::WithParamInterface<std::tuple<std::string, std::string>> {};

TEST_P(Freezing, KeepsFrozenWeightsBitForBitAndTrainsTheRestAlikeInEveryLayout) {
  const auto& [backend, layers] = GetParam();
  if (backend == "cuda" && emulated_cuda().empty()) GTEST_SKIP() << "built without the CUDA Toolkit";
  const Weights start = train_small("--out source").weights;
  const std::string flags =
      "--init source/model.safetensors --micro-batch 6 --lr-schedule constant --loss-scale 16 --freeze " +
      layers;
  const Weights expected = train_small(flags).weights;
  for (const std::string layout : {"--recompute", "--gpus 2", "--gpus 2 --mode sharded",
                                   "--gpus 2 --mode model", "--precision fp16 --gpus 2 --mode sharded",
                                   "--precision bf16 --gpus 2 --mode model --optimizer adam"}) {
    SCOPED_TRACE(layout);
    const Weights actual = train_small(fmt::format("{} {}", flags, layout), backend).weights;
    for (const auto& [name, values] : actual) {
      const bool frozen = layers == "backbone" ? !name.starts_with("fc2") : name.starts_with(layers);
      if (name != "conv1.bias" && name != "fc1.bias") {  // which a batch norm cancels
        EXPECT_EQ(values == start.at(name), frozen) << name;
      }
    }
    if (!layout.starts_with("--precision")) {
      EXPECT_LT(relative_distance(actual, expected, start), 2e-3);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Transfer, Freezing,
                         testing::Combine(testing::Values("cpu", "cuda"),
                                          testing::Values("backbone", "block1")));

}  // namespace
}  // namespace dpdemo::test
