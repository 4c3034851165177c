#include "models/network_file.h"

#include "check/table.h"
#include "tests/data/helpers.h"

namespace dpdemo {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

Graph build(const Model& model, int64_t height, int64_t width, int classes) {
  Graph graph{.workload = {.images = 2, .batch = 2}};
  const Tensor images{&graph, graph.add_tensor({DType::f32, {2, height, width, model.channels}})};
  graph.result = model.network({}, images, classes).id;
  return graph;
}

Graph build(const Model& model) { return build(model, model.resolution, model.resolution, model.classes); }

Model shipped(const std::string& path) { return find_model(SOURCE_FOLDER "/" + path); }

std::vector<std::string> variables(const Graph& graph) {
  std::vector<std::string> lines;
  lines.reserve(graph.variables.size());
  for (const Variable& variable : graph.variables) {
    lines.push_back(variable.name + " " + to_string({DType::f32, variable.file_shape}));
  }
  return lines;
}

// All that training depends on, as text, so that a failure shows where two graphs differ.
std::string describe(const Graph& graph) {
  std::string text;
  for (const Variable& v : graph.variables) text += fmt::format("{} {}+-{}\n", v.name, v.center, v.spread);
  for (const Node& node : graph.nodes) {
    text += name_of(node.op);
    if (const auto* conv = std::get_if<op::Conv>(&node.op)) {
      text += " " + check::to_string(*conv);
    } else if (const auto* pool = std::get_if<op::MaxPool>(&node.op)) {
      text += fmt::format(" size {}, {}", check::to_string(pool->size), check::to_string(*pool));
    } else if (const auto* drop = std::get_if<op::Dropout>(&node.op)) {
      text += fmt::format(" {}", drop->probability);
    } else if (const auto* act = std::get_if<op::BiasAct>(&node.op); act != nullptr && act->relu) {
      text += " relu";
    }
    text += " " + to_string(graph.tensors[node.out[0]]) + " from";
    for (const TensorId in : node.in) text += fmt::format(" {}", in);
    text += "\n";
  }
  return text;
}

class NetworkFile : public FileTest {
 protected:
  Model load(const std::string& text) const { return find_model(write("net.toml", text)); }

  // `layers` start on line 2, and a last linear layer follows them.
  static std::string with_head(const std::string& layers) {
    return "layers = [\n" + layers + ",\n{ type = 'linear' }]\n";
  }

  void expect_mistake(const std::string& text, int line, const std::string& cause) const {
    SCOPED_TRACE(text.substr(0, 300));
    expect_refused([&] { build(load(text)); }, fmt::format("net.toml:{}: ", line), cause);
  }
};

TEST_F(NetworkFile, CnnIsTheBuiltInOne) {
  const Model file = shipped("models/cnn.toml");
  const Model built_in = find_model("cnn");
  EXPECT_EQ(file.name, "cnn");
  EXPECT_EQ(file.default_batch, built_in.default_batch);
  EXPECT_EQ(describe(build(file)), describe(build(built_in)));
  EXPECT_EQ(describe(build(file, 40, 36, 3)), describe(build(built_in, 40, 36, 3)));
}

TEST_F(NetworkFile, CanSpellOutResnet18) {
  std::string layers =
      "{ type = 'conv', out = 64, size = 7, stride = 2, init = 'he' }, { type = 'batch_norm' },"
      "{ type = 'relu' }, { type = 'max_pool', size = 3, stride = 2, padding = 1 },";
  for (int level = 0; level < 4; ++level) {
    layers += fmt::format("{{ type = 'repeat', name = 'layer{}', times = 1, layers = [", level + 1);
    for (const int stride : {level == 0 ? 1 : 2, 1}) {
      layers += fmt::format(
          "{{ type = 'residual', layers = [{{ type = 'conv', out = {0}, stride = {1}, init = 'he' }},"
          "{{ type = 'batch_norm' }}, {{ type = 'relu' }}, {{ type = 'conv', out = {0}, init = 'he' }},"
          "{{ type = 'batch_norm' }}] }},",
          64 << level, stride);
    }
    layers += "] },";
  }
  const Model model =
      load("layers = [" + layers + "{ type = 'global_average_pool' }, { type = 'linear', name = 'fc' }]");
  EXPECT_EQ(describe(build(model)), describe(build(find_model("resnet18"))));
}

TEST_F(NetworkFile, Format1KeepsItsMeaning) {
  const Model model = shipped("tests/models/format1.toml");
  EXPECT_EQ(model.default_batch, 16);
  EXPECT_EQ(model.default_sgd_rate, 0.25);
  const Graph graph = build(model);
  EXPECT_THAT(variables(graph),
              testing::ElementsAreArray(
                  {"stem.weight f32[4,3,5,5]", "stem.bias f32[4]", "block1.conv1.weight f32[6,4,3,3]",
                   "block1.downsample.0.weight f32[6,4,1,1]", "block1.downsample.1.weight f32[6]",
                   "block1.downsample.1.bias f32[6]", "block1.downsample.1 f32[6]", "trunk.0.weight f32[6]",
                   "trunk.0.bias f32[6]", "trunk.0 f32[6]", "trunk.2.weight f32[6]", "trunk.2.bias f32[6]",
                   "trunk.2 f32[6]", "conv2.weight f32[5,6,1,1]", "fc1.weight f32[7,45]"}));
  const std::string text = describe(graph);
  for (const char* step :
       {"conv stride 2, padding 1 f32[2,15,15,4]", "size 3, stride 1, padding 1 f32[2,15,15,4]",
        "average_pool f32[2,4,4,5]", "dropout 0.25 f32[2,3,3,5]"}) {
    EXPECT_THAT(text, HasSubstr(step));
  }
  EXPECT_THAT(text, Not(testing::ContainsRegex("\nadd [^\n]*\nbias_act relu")));
}

TEST_F(NetworkFile, ExamplesHaveTheirStatedSizes) {
  EXPECT_EQ(build(shipped("models/small-resnet.toml")).parameter_count(), 82'426);
  EXPECT_EQ(build(shipped("models/small-vit.toml")).parameter_count(), 139'018);
  EXPECT_EQ(build(shipped("models/wide-mlp.toml")).parameter_count(), 25'602'010);
  EXPECT_EQ(build(shipped("models/big-vgg.toml")).parameter_count(), 2'415'080'232);
}

// The figures and names are those of torchvision's mobilenet_v2 and timm's vit_tiny_patch16_224.
TEST_F(NetworkFile, MobilenetAndVitAreTheLibrariesOwn) {
  const Graph mobilenet = build(find_model("mobilenet-v2"));
  EXPECT_EQ(mobilenet.parameter_count(), 3'504'872);
  EXPECT_THAT(variables(mobilenet),
              testing::IsSupersetOf({"features.1.conv.0.0.weight f32[32,1,3,3]", "features.1.conv.2 f32[16]",
                                     "features.17.conv.2.weight f32[320,960,1,1]",
                                     "classifier.1.weight f32[1000,1280]"}));
  const Graph vit = build(find_model("vit-tiny"));
  EXPECT_EQ(vit.parameter_count(), 5'717'416);
  EXPECT_THAT(variables(vit), testing::IsSupersetOf({"cls_token f32[1,1,192]", "pos_embed f32[1,197,192]",
                                                     "blocks.11.attn.qkv.weight f32[576,192]"}));
  EXPECT_THAT(variables(build(find_model("vit-tiny"), 28, 28, 10)),
              testing::IsSupersetOf({"patch_embed.proj.weight f32[192,3,4,4]", "pos_embed f32[1,50,192]"}));
}

// The sides are PyTorch's, from images of 5x8.
TEST_F(NetworkFile, WindowsGivePyTorchsSides) {
  const std::vector<std::pair<std::string, Shape>> layers{
      {"{ type = 'average_pool', size = 3 }", {1, 2}},
      {"{ type = 'average_pool', size = 3, ceil_mode = true }", {2, 3}},
      {"{ type = 'max_pool', size = 2, padding = 1, ceil_mode = true }",
       {3, 5}},  // none starts in the padding
      {"{ type = 'conv', out = 3, size = [1, 7], dilation = 2 }", {5, 8}},
      {"{ type = 'conv_transpose', out = 3 }", {10, 16}},
      {"{ type = 'residual', layers = [{ type = 'conv', out = 3, stride = [1, 2] }] }", {5, 4}},
      {"{ type = 'residual', layers = [{ type = 'upsample' }, { type = 'max_pool' }] }", {5, 8}},
  };
  for (const auto& [layer, sides] : layers) {
    const Graph graph = build(load(with_head(layer)), 5, 8, 2);
    const Variable& head = graph.variables.end()[-2];
    EXPECT_EQ(graph.tensors[head.value].shape, (Shape{2, sides[0], sides[1], 3})) << layer;
  }
}

TEST_F(NetworkFile, AShortcutToFeaturesIsLinear) {
  const Model model =
      load(with_head("{ type = 'repeat', times = 2, layers = [{ type = 'residual', layers = ["
                     "{ type = 'linear', out = 8, bias = false }] }] }"));
  EXPECT_THAT(variables(build(model, 2, 2, 5)),
              ElementsAre("block1.fc1.weight f32[8,12]", "block1.downsample.0.weight f32[8,12]",
                          "block2.fc1.weight f32[8,8]", "fc1.weight f32[5,8]", "fc1.bias f32[5]"));
}

TEST_F(NetworkFile, GlobalPoolingTakesAnySize) {
  for (const std::string kind : {"max", "average"}) {
    const Model model = load(with_head("{ type = 'global_" + kind + "_pool' }"));
    for (const Shape& size : {Shape{1, 1}, Shape{7, 7}, Shape{224, 224}, Shape{5, 33}}) {
      EXPECT_EQ(variables(build(model, size[0], size[1], 4))[0], "fc1.weight f32[4,3]");
    }
  }
}

TEST_F(NetworkFile, ReadsWhatWindowsSaves) {
  const Model model = find_model(write("NET.TOML", "\xef\xbb\xbf[[layers]]\r\ntype = 'Linear'\r\n"));
  EXPECT_EQ(build(model, 1, 1, 2).parameter_count(), 8);
}

TEST_F(NetworkFile, MistakesInALayerNameTheirLine) {
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {"{ type = 'conv' out = 3 }", "not valid TOML"},
      {"'relu'", "list of tables"},
      {"{ out = 3 }", "needs a 'type'"},
      {"{ type = 'Conv2d' }", "unknown layer type 'Conv2d'. The types are conv, linear"},
      {"{ type = 'flatten' }", "flattens its input itself"},
      {"{ type = 'conv', out = 3, kernel = 5 }", "unknown key 'kernel'"},
      {"{ type = 'relu', out = 3 }", "unknown key 'out'"},
      {"{ type = 'conv' }", "conv1 needs 'out'"},
      {"{ type = 'residual', layers = [{ type = 'linear' }] }", "block1.fc1 needs 'out'"},
      {"{ type = 'conv', out = '32' }", "'out' must be a whole number from 1 to 262144, not \"32\""},
      {"{ type = 'conv', out = 2.5 }", "not 2.5"},
      {"{ type = 'conv', out = 4294967297 }", "not 4294967297"},
      {"{ type = 'conv', out = 3, stride = 0 }", "'stride' must be"},
      {"{ type = 'conv', out = 3, size = [3, 3, 3] }", "a list of two such, not of 3"},
      {"{ type = 'conv', out = 3, size = [3, 0] }", "from 1 to 32, or a list of two such, not 0"},
      {"{ type = 'conv', out = 3, size = '3' }", "not \"3\""},
      {"{ type = 'conv', out = 3, size = [1, 7], padding = 3 }", "'padding' must be at most [0, 6]"},
      {"{ type = 'conv', out = 3, groups = 0 }", "'groups' must be"},
      {"{ type = 'conv_transpose' }", "deconv1 needs 'out'"},
      {"{ type = 'conv_transpose', out = 3, output_padding = 2 }", "from 0 to 1"},
      {"{ type = 'group_norm' }", "needs 'groups'"},
      {"{ type = 'layer_norm', epsilon = 0 }", "'epsilon' must be"},
      {"{ type = 'stochastic_depth', probability = -0.1 }", "'probability' must be"},
      {"{ type = 'squeeze_excite', hidden = 2, gate = 'tanh' }", R"(one of "relu", "relu6")"},
      {"{ type = 'upsample', mode = 'cubic' }", "not \"cubic\""},
      {"{ type = 'max_pool', size = 3, padding = 2 }", "from 0 to 1"},
      {"{ type = 'concat', branches = [{}] }", "at least two"},
      {"{ type = 'concat', branches = [{}, { type = 'relu' }] }", "The keys of a branch are name, layers"},
      {"{ type = 'attention', heads = 1 }, { type = 'linear', out = 2, name = 'attn1.qkv' }", "is taken"},
      {"{ type = 'conv', out = 3, padding = 3 }", "from 0 to 2"},
      {"{ type = 'conv', out = 3, bias = 1 }", "true or false"},
      {"{ type = 'conv', out = 3, init = 'xavier' }", "xavier"},
      {"{ type = 'dropout', probability = 1 }", "'probability' must be"},
      {"{ type = 'dropout', probability = nan }", "not nan"},
      {"{ type = 'average_pool', size = 2, to = 2 }", "not both"},
      {"{ type = 'relu', name = 'a b' }", "a name is"},
      {"{ type = 'relu', name = 'a..b' }", "a name is"},
      {"{ type = 'residual', layers = [] }", "at least one layer"},
      {"{ type = 'repeat', layers = [{ type = 'relu' }] }", "needs 'times'"},
      {"{ type = 'repeat', times = 2, layers = [{ type = 'relu', name = 'a' }] }", "'a' is taken"},
      {"{ type = 'residual', layers = [{ type = 'batch_norm', name = 'downsample.1' }] }", "is taken"},
  };
  for (const auto& mistake : mistakes) {
    expect_mistake(with_head("{ type = 'relu' },\n" + mistake.first), 3, mistake.second);
  }
}

TEST_F(NetworkFile, MistakesInTheWholeNameTheirLine) {
  const std::string layers = "[[layers]]\ntype = 'linear'\n";
  expect_mistake("", 1, "at least one layer");
  expect_mistake("\nformat = 2\nnovelty = true\n", 2, "format 2, and this dpdemo reads up to format 1");
  expect_mistake("\n[[layer]]\ntype = 'linear'\n", 2, "unknown key 'layer'");
  expect_mistake("[input]\nclasses = 3\nchannels = 5\n" + layers, 3, "'channels' must be");
  expect_mistake("[input]\nsize = 3\n" + layers, 2, "unknown key 'size'");
  expect_mistake("[input]\nlayers = [{ type = 'linear' }]\n", 2, "Move it above");
  expect_mistake("\ninput = 28\n" + layers, 2, "must be a table");
  expect_mistake("[defaults]\nlr = nan\n" + layers, 2, "'lr' must be");
  expect_mistake(layers + "\nsize = 3\n", 4, "unknown key 'size'");
  expect_mistake(layers + "out = 3\n[[layers]]\ntype = 'relu'\n", 4, "score per class");
  expect_mistake(with_head("{ type = 'conv', out = 1, name = 'fc1' }"), 3, "net.toml:2.");
  expect_refused([&] { find_model(folder_ / "absent.toml"); }, "absent.toml", "cannot read");
  expect_refused([] { find_model("resnet"); }, "resnet18", ".toml");
}

TEST_F(NetworkFile, ShapeErrorsNameTheirLine) {
  const std::string flat = "{ type = 'linear', out = 4 },\n";
  expect_mistake(with_head(flat + "{ type = 'conv', out = 4 }"), 3, "cannot follow a linear layer");
  expect_mistake(with_head(flat + "{ type = 'global_max_pool' }"), 3, "cannot follow a linear layer");
  const std::string tokens = "{ type = 'tokens' },\n";
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {"{ type = 'average_pool', size = [2, 225] }", "a 2x225 window"},
      {"{ type = 'conv', out = 4, size = 9, dilation = 28, padding = 0 }", "a 225x225 window"},
      {"{ type = 'conv', out = 4, groups = 2 }", "conv1 cannot divide 3 channels into 2"},
      {"{ type = 'conv_transpose', out = 4, groups = 3 }", "deconv1 cannot divide 4 channels into 3"},
      {"{ type = 'conv_transpose', out = 4, size = 9, stride = 1, dilation = 30, padding = 240 }",
       "leaves nothing"},
      {"{ type = 'group_norm', groups = 2 }", "gn1 cannot divide 3 channels"},
      {"{ type = 'slice', first = 1, count = 3 }", "there are only 3"},
      {"{ type = 'pad', after = 65536 }", "past the limits"},
      {"{ type = 'attention', heads = 1 }", "attn1 needs tokens"},
      {"{ type = 'concat', branches = [{}, { layers = [{ type = 'max_pool' }] }] }", "and 112x112 with 3"},
      {"{ type = 'residual', layers = [{ type = 'upsample' }] }", "into 448x448"},
      {"{ type = 'repeat', times = 17, layers = [{ type = 'concat', branches = [{}, {}] }] }",
       "past the limits"},
  };
  for (const auto& mistake : mistakes) expect_mistake(with_head(mistake.first), 2, mistake.second);
  expect_mistake(with_head(tokens + "{ type = 'attention', heads = 2 }"), 3, "3 channels among 2 heads");
  expect_mistake(with_head(tokens + "{ type = 'max_pool' }"), 3, "have become tokens");
  expect_mistake(with_head("{ type = 'tokens' }"), 3, "Put a class_token");
  expect_mistake(with_head("{ type = 'repeat', times = 8, layers = [\n{ type = 'max_pool' }] }"), 3, "1x1");
  expect_mistake(with_head("{ type = 'residual', layers = [\n{ type = 'conv', out = 4, padding = 0 }] }"), 2,
                 "into 222x222 with 4 channels");
  expect_mistake(with_head("{ type = 'residual', layers = [\n" + flat + "{ type = 'max_pool' }] }"), 4,
                 "needs images");
  expect_mistake("\nlayers = [{ type = 'linear', out = 10 }]", 2,
                 "10 outputs, but the data has 1000 classes");
}

TEST_F(NetworkFile, RefusesWhatIsTooLarge) {
  const auto repeated = [](int times, const std::string& layers) {
    return fmt::format("{{ type = 'repeat', times = {}, layers = [{}] }}", times, layers);
  };
  const std::string linear = "{ type = 'linear', out = 2 }";
  EXPECT_EQ(build(load(with_head(repeated(999, linear)))).layers.size(), 1000U);
  expect_mistake(with_head(repeated(1000, linear)), 3, "limit of 1000 conv and linear layers");
  expect_mistake(
      with_head(repeated(600, "{ type = 'residual', layers = [{ type = 'conv', out = 2, stride = 2 }] }")), 2,
      "with its shortcuts");

  std::string nested = "{ type = 'relu' }";
  for (int depth = 0; depth < 8; ++depth) nested = repeated(5000, nested);
  expect_mistake(with_head(nested), 2, "limit of 5000 layers");
  expect_mistake(with_head(repeated(1, nested)), 2, "nested at most 8 deep");

  std::string long_key = "a";
  for (int part = 0; part < 10000; ++part) long_key += ".a";
  expect_mistake("\n" + long_key + " = 1", 2, "unknown key 'a'");
  expect_mistake("\n" + long_key + ".a = 1", 2, "at most 10000 dots");
}

}  // namespace
}  // namespace dpdemo
