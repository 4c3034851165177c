#include "models/pt2/archive.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/error.h"
#include "core/half.h"
#include "core/units.h"

namespace dpdemo::pt2 {
namespace {

using nlohmann::json;

constexpr int known_schema = 8;
constexpr int64_t most_json_bytes = 64 * MiB;
constexpr int64_t most_tensor_bytes = 16 * GiB;
constexpr double most_elements = 0x1p40;
constexpr size_t most_calls = 20'000;

// One of the schema's ScalarTypes.
struct Scalar {
  int64_t bytes;
  bool floating;
  float (*read)(const char*);
};

template <class T>
T load(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <class T>
constexpr Scalar plain{sizeof(T), std::is_floating_point_v<T>,
                       [](const char* bytes) { return static_cast<float>(load<T>(bytes)); }};

const Scalar* find_scalar(const json& code) {
  static const std::map<int64_t, Scalar> scalars{
      {1, plain<uint8_t>},
      {2, plain<int8_t>},
      {3, plain<int16_t>},
      {4, plain<int32_t>},
      {5, plain<int64_t>},
      {6, {2, true, [](const char* bytes) { return f16_to_float(load<uint16_t>(bytes)); }}},
      {7, plain<float>},
      {8, plain<double>},
      {12, plain<uint8_t>},  // bool
      {13, {2, true, [](const char* bytes) { return bf16_to_float(load<uint16_t>(bytes)); }}}};
  const auto found = code.is_number_integer() ? scalars.find(code) : scalars.end();
  return found == scalars.end() ? nullptr : &found->second;
}

// The schema's unions are objects with one key.
std::pair<std::string, const json&> choice_of(const json& either) {
  const auto& members = either.get_ref<const json::object_t&>();
  if (members.size() != 1) fail(Failure::input, "a union has {} members", members.size());
  return {members.begin()->first, members.begin()->second};
}

// A size that was exported as dynamic has the example's as its hint. One that depends on the data has none,
// and counts as 0 here, which no operator takes.
int64_t size_from(const json& size) {
  const auto [kind, value] = choice_of(size);
  const json& hinted = kind == "as_expr" ? value.at("hint") : size;
  if (hinted.is_null()) return 0;
  if (!hinted.at("as_int").is_number_integer()) fail(Failure::input, "a size is not a whole number");
  return hinted.at("as_int").get<int64_t>();
}

Shape sizes_from(const json& sizes) {
  Shape shape;
  for (const json& size : sizes) shape.push_back(size_from(size));
  return shape;
}

Traced traced_from(const json& meta) {
  const Scalar* scalar = find_scalar(meta.at("dtype"));
  Traced traced{sizes_from(meta.at("sizes")), scalar != nullptr && scalar->floating};
  const Shape strides = sizes_from(meta.at("strides"));
  if (traced.shape.size() > most_axes || strides.size() != traced.shape.size())
    fail(Failure::input, "a tensor has more than {} axes, or not a stride for each", most_axes);
  double elements = 1;
  for (size_t axis = strides.size(); axis-- > 0;) {
    if (traced.shape[axis] > 1 && static_cast<double>(strides[axis]) != elements) traced.contiguous = false;
    elements *= static_cast<double>(std::max<int64_t>(traced.shape[axis], 1));
    if (traced.shape[axis] < 0 || elements > most_elements)
      fail(Failure::input, "a tensor's size is negative, or above 2^40");
  }
  return traced;
}

// Strides say where each element lies, as in a network that was moved to channels_last.
std::vector<float> unpack(const std::string& bytes, const Scalar& scalar, int64_t offset, const Shape& shape,
                          const Shape& strides) {
  std::vector<float> values(TensorType{DType::f32, shape}.elements());
  Shape index(shape.size());
  for (float& value : values) {
    value = scalar.read(&bytes[offset * scalar.bytes]);
    for (size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= std::exchange(index[axis], 0) * strides[axis];
    }
  }
  return values;
}

class Parser {
 public:
  Parser(const std::string& file, const ReadEntry& read) : exported_{file}, read_(read) {}

  Exported parse() && {
    const json model = document("models/model.json");
    if (model.at("schema_version").at("major") != known_schema) {
      fail(Failure::input, "its schema is not version {}, which PyTorch 2.9 to 2.13 write", known_schema);
    }
    const json& graph = model.at("graph_module").at("graph");
    const json& signature = model.at("graph_module").at("signature");
    for (const auto& [name, meta] : graph.at("tensor_values").items())
      exported_.tensors[name] = traced_from(meta);
    for (const auto& [name, size] : graph.at("sym_int_values").items()) symbols_[name] = size_from(size);

    const json weights = document("data/weights/model_weights_config.json");
    const json constants = document("data/constants/model_constants_config.json");
    for (const json& spec : signature.at("input_specs")) add_input(spec, weights, constants);
    for (const json& spec : signature.at("output_specs")) {
      const auto [kind, output] = choice_of(spec);
      if (kind != "user_output") continue;
      std::ranges::copy(argument_from(output.at("arg")).tensors, std::back_inserter(exported_.outputs));
    }
    if (graph.at("nodes").size() > most_calls) fail(Failure::input, "it has more than {} calls", most_calls);
    for (const json& node : graph.at("nodes")) add_call(node);
    return std::move(exported_);
  }

 private:
  json document(const std::string& path) const { return json::parse(read_(path, most_json_bytes)); }

  void add_input(const json& spec, const json& weights, const json& constants) {
    const auto [kind, input] = choice_of(spec);
    if (kind == "user_input")
      std::ranges::copy(argument_from(input.at("arg")).tensors, std::back_inserter(exported_.inputs));
    if (kind != "parameter" && kind != "buffer" && kind != "tensor_constant") return;

    Stored stored{.names = {input.at(kind + "_name").get<std::string>()}, .parameter = kind == "parameter"};
    stored.saved = stored.parameter || (kind == "buffer" && input.at("persistent").get<bool>());
    const json& entry = (stored.saved ? weights : constants).at("config").at(stored.names[0]);
    if (entry.at("use_pickle").get<bool>())
      fail(Failure::input, "'{}' is not a plain tensor, and pickles are not read", stored.names[0]);
    const json& meta = entry.at("tensor_meta");
    stored.shape = traced_from(meta).shape;
    stored.learns = stored.parameter && meta.at("requires_grad").get<bool>();
    const std::string path =
        (stored.saved ? "data/weights/" : "data/constants/") + entry.at("path_name").get<std::string>();
    const int64_t offset = size_from(meta.at("storage_offset"));
    const Shape strides = sizes_from(meta.at("strides"));

    // Modules that share a tensor name the same bytes. On the meta device, all tensors name one empty file.
    const auto [place, is_new] =
        places_.try_emplace({path, offset, stored.shape, strides}, exported_.stored.size());
    const bool shared = !is_new && !read_(path, most_tensor_bytes).empty();
    exported_.stored_as[input.at("arg").at("name").get<std::string>()] =
        shared ? place->second : exported_.stored.size();
    if (shared) return exported_.stored[place->second].names.push_back(stored.names[0]);
    stored.read = reader_of(stored, path, find_scalar(meta.at("dtype")), offset, strides);
    exported_.stored.push_back(std::move(stored));
  }

  std::function<std::vector<float>()> reader_of(const Stored& stored, const std::string& path,
                                                const Scalar* scalar, int64_t offset, const Shape& strides) {
    if (scalar == nullptr) fail(Failure::input, "'{}' has complex or 8-bit numbers", stored.names[0]);
    auto end = static_cast<double>(offset) + 1;
    for (size_t axis = 0; axis < strides.size(); ++axis)
      end += static_cast<double>(stored.shape[axis] - 1) * static_cast<double>(strides[axis]);
    const auto is_outside = [](int64_t step) { return step < 0 || step > most_tensor_bytes; };
    if (is_outside(offset) || std::ranges::any_of(strides, is_outside) ||
        TensorType{DType::f32, stored.shape}.bytes() > most_tensor_bytes)
      fail(Failure::input, "'{}' is larger than {}", stored.names[0], format_bytes(most_tensor_bytes));

    return [=, read = read_, file = exported_.file, name = stored.names[0], shape = stored.shape] {
      const std::string bytes = read(path, most_tensor_bytes);
      if (static_cast<double>(bytes.size()) < end * static_cast<double>(scalar->bytes)) {
        fail(Failure::input,
             "'{}' lacks the values of '{}'. A network on PyTorch's meta device can only be planned. Export "
             "it with real weights.",
             file, name);
      }
      return unpack(bytes, *scalar, offset, shape, strides);
    };
  }

  void add_call(const json& node) {
    Call call{.target = node.at("target").get<std::string>()};
    if (call.target.starts_with("torch.ops.")) call.target.erase(0, std::strlen("torch.ops."));
    call.name = call.target;
    if (call.name.starts_with("aten.")) call.name = call.name.substr(5, call.name.find('.', 5) - 5);
    call.in_place = call.name.ends_with('_') && !call.name.ends_with("__");
    if (call.in_place) call.name.pop_back();
    for (const json& output : node.at("outputs"))
      std::ranges::copy(argument_from(output).tensors, std::back_inserter(call.outputs));
    if (call.outputs.empty() && !call.in_place) return;  // an assertion, or arithmetic on sizes

    // The stack is "key,path,class;key,path,class", from the outermost module to the innermost.
    const json& metadata = node.at("metadata");
    const std::string stack =
        metadata.contains("nn_module_stack") ? metadata.at("nn_module_stack").get<std::string>() : "";
    const size_t path = stack.find(',', stack.rfind(';') + 1) + 1;
    call.module = stack.substr(path, stack.find(',', path) - path);
    for (const json& input : node.at("inputs")) {
      if (!input.at("arg").contains("as_none"))
        call.arguments[input.at("name").get<std::string>()] = argument_from(input.at("arg"));
    }
    exported_.calls.push_back(std::move(call));
  }

  // Types, devices and the like give an empty argument. Their effect shows in the traced tensors.
  Argument argument_from(const json& either) const {
    const auto [kind, value] = choice_of(either);
    Argument argument;
    const auto add = [&, &of_kind = kind](const json& item) {
      if (of_kind.starts_with("as_tensor")) argument.tensors.push_back(item.at("name").get<std::string>());
      if (of_kind.starts_with("as_int")) argument.numbers.push_back(item.get<double>());
      if (of_kind.starts_with("as_bool")) argument.numbers.push_back(item.get<bool>() ? 1 : 0);
      // JSON has no infinity, so that is written as a word.
      if (of_kind.starts_with("as_float")) {
        argument.numbers.push_back(item.is_string() ? std::strtod(item.get<std::string>().c_str(), nullptr)
                                                    : item.get<double>());
      }
      if (of_kind.starts_with("as_sym_int")) {
        const auto symbol = item.contains("as_name") ? symbols_.find(item.at("as_name")) : symbols_.end();
        argument.numbers.push_back(symbol != symbols_.end() ? static_cast<double>(symbol->second)
                                                            : item.at("as_int").get<double>());
      }
      if (of_kind == "as_string") argument.text = item.get<std::string>();
    };
    value.is_array() ? static_cast<void>(std::ranges::for_each(value, add)) : add(value);
    return argument;
  }

  Exported exported_;
  const ReadEntry& read_;
  std::map<std::string, int64_t> symbols_;
  std::map<std::tuple<std::string, int64_t, Shape, Shape>, size_t> places_;
};

}  // namespace

Exported parse_archive(const std::string& file, const ReadEntry& read) {
  try {
    return Parser(file, read).parse();
  } catch (const json::exception& error) {
    fail(Failure::input, "'{}' is not as PyTorch 2.9 to 2.13 write it ({}). Export it with one of those.",
         file, error.what());
  } catch (const Error& error) {
    if (std::string_view(error.what()).ends_with('.')) throw;  // it is a whole sentence already
    fail(Failure::input, "cannot use '{}': {}.", file, error.what());
  }
}

}  // namespace dpdemo::pt2
