#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/tensor_type.h"

// What torch.export.save writes, as plain data. The file is a zip with the graph in JSON and each tensor's
// raw bytes. Its schema is torch/_export/serde/schema.py in PyTorch's source. Nothing in it is ever
// unpickled.
namespace dpdemo::pt2 {

inline constexpr int most_axes = 8;

// What the example's run made of a tensor. Shapes are PyTorch's, with the example's batch size.
struct Traced {
  Shape shape;
  bool floating = true;
  bool contiguous = true;
};

// Only one of these is filled. Truth values are numbers too.
struct Argument {
  std::vector<std::string> tensors;
  std::vector<double> numbers;
  std::string text;
};

// One call of an operator.
struct Call {
  std::string target;  // "aten.add_.Tensor"
  std::string name;    // "add". For an operator that is not ATen's, its target.
  bool in_place = false;
  std::string module;                         // "layer1.0.conv1"; empty for the network's own forward()
  std::map<std::string, Argument> arguments;  // without those that are None or left at their default
  std::vector<std::string> outputs;
};

// A parameter, a buffer or a constant.
struct Stored {
  std::vector<std::string> names;  // several if modules share it
  Shape shape;
  bool parameter = false;
  bool learns = false;  // requires_grad
  bool saved = true;    // it is part of the state_dict
  // In row-major order. Without this, the tensor starts uniform within +- spread.
  std::function<std::vector<float>()> read;
  float spread = 0;
};

struct Exported {
  std::string file;  // for messages
  std::vector<Call> calls;
  std::map<std::string, Traced> tensors;
  std::vector<Stored> stored;
  std::map<std::string, size_t> stored_as;  // the graph's name for each of them
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

// Gives the bytes of a file in the archive, by its path below the top folder, if there are at most `limit`.
using ReadEntry = std::function<std::string(const std::string& path, int64_t limit)>;

// Both fail with Failure::input. The tensors' values stay in the file until they are asked for.
ReadEntry open_archive(const std::filesystem::path& path);
Exported parse_archive(const std::string& file, const ReadEntry& read);

}  // namespace dpdemo::pt2
