#include "data/safetensors.h"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>
#include <tuple>

#include "core/disk.h"
#include "core/error.h"
#include "core/half.h"
#include "core/units.h"

namespace dpdemo {
namespace {

using nlohmann::json;

static_assert(std::endian::native == std::endian::little, "numbers go to and from the file as they are");

constexpr int64_t length_bytes = 8;
constexpr uint64_t largest_header = 100'000'000;      // the format's own limit
constexpr int64_t largest_number = int64_t{1} << 56;  // leaves room to multiply by an element's size
constexpr const char* metadata_key = "__metadata__";

[[noreturn]] void fail_damaged(const File& file, const std::string& how) {
  fail(Failure::input, "'{}' is damaged: {}. Download or save it again.", file.path().string(), how);
}

[[noreturn]] void fail_truncated(const File& file, const std::string& where) {
  fail(Failure::input, "'{}' is truncated: it ends {}. Download or copy it again.", file.path().string(),
       where);
}

// The command reads `path`, and writes a file with a name of its own in the current folder.
std::string python_command(const std::string& code, const std::filesystem::path& path, const char* ending) {
  return fmt::format("python3 -c {} {} {}", shell_word(code), path_word(path),
                     path_word(path.stem() += ending));
}

// The tensors may lie anywhere in nested dicts, as in a training checkpoint, and the keys on the way become
// their prefix. An optimizer's state is keyed by numbers, and so is left out. safetensors takes only tensors
// that have memory of their own, in order.
std::string conversion_command(const std::filesystem::path& path, const std::string& load) {
  return python_command(
      "import argparse, pickle, sys, torch; from safetensors.torch import save_file; "
      "flat = lambda v, at: flat(v.state_dict(), at) if hasattr(v, \"state_dict\") "
      "else {n: t for k in v if isinstance(k, str) for n, t in flat(v[k], at + k + \".\").items()} "
      "if isinstance(v, dict) else {at[:-1]: torch.as_tensor(v).cpu().clone().contiguous()} "
      "if getattr(v, \"ndim\", 0) else {}; " +
          load + "; save_file(flat(loaded, \"\"), sys.argv[2])",
      path, ".converted.safetensors");
}

[[noreturn]] void fail_other_format(const File& file, std::string_view start) {
  const std::string name = file.path().string();
  // torch.save writes a zip archive of pickles. Older versions wrote bare pickles, the first a magic number.
  if (start.starts_with("PK\x03\x04") || start.starts_with("\x80\x02\x8a\x0a")) {
    fail(Failure::input,
         "'{}' is a zip archive or a pickle, as PyTorch's .pth files are, and not safetensors. It may be a "
         "state_dict, or a checkpoint that holds one. If PyTorch refuses it and you trust it, change "
         "weights_only to False. Convert it with this, and use the new file:\n  {}",
         name,
         conversion_command(file.path(),
                            "torch.serialization.add_safe_globals([argparse.Namespace]); "
                            "loaded = torch.load(sys.argv[1], map_location=\"cpu\", weights_only=True)"));
  }
  if (start.starts_with('\x80')) {
    fail(Failure::input,
         "'{}' is a Python pickle, and not safetensors. NVIDIA's StyleGAN networks cannot be used. A "
         "state_dict can, but loading a pickle runs any code in it. If you trust the file, convert it with "
         "this, and use the new file:\n  {}",
         name,
         conversion_command(file.path(),
                            "loaded = pickle.load(open(sys.argv[1], \"rb\"), encoding=\"latin1\")"));
  }
  if (const auto mistake = mistaken_download(start)) fail(Failure::input, "'{}' is {}", name, *mistake);
  fail(Failure::input, "'{}' is not a safetensors file. Save the weights with safetensors.torch.save_file.",
       name);
}

std::string read_text(const File& file, int64_t offset, int64_t bytes) {
  std::string text(bytes, '\0');
  file.read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

std::string read_header_text(const File& file) {
  if (file.size() == 0)
    fail(Failure::input, "'{}' is empty. Download or save it again.", file.path().string());
  if (file.size() <= length_bytes) fail_truncated(file, "before its header");
  uint64_t length = 0;
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  const std::string start = read_text(file, 0, std::min<int64_t>(file.size(), 64));
  if (length > largest_header || start[length_bytes] != '{') fail_other_format(file, start);
  const auto bytes = static_cast<int64_t>(length);
  if (bytes > file.size() - length_bytes) fail_truncated(file, "in its header");
  return read_text(file, length_bytes, bytes);
}

// 0 for a type that the format does not have.
int64_t element_bytes(const std::string& dtype) {
  static const std::map<std::string, int64_t> sizes{
      {"BOOL", 1}, {"U8", 1},  {"I8", 1},  {"F8_E4M3", 1}, {"F8_E5M2", 1}, {"U16", 2}, {"I16", 2}, {"F16", 2},
      {"BF16", 2}, {"U32", 4}, {"I32", 4}, {"F32", 4},     {"U64", 8},     {"I64", 8}, {"F64", 8}};
  const auto found = sizes.find(dtype);
  return found == sizes.end() ? 0 : found->second;
}

// Nothing unless entry[key] is a list of whole numbers of a sensible size.
std::optional<Shape> numbers_at(const json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  Shape numbers;
  for (const json& number : *list) {
    if (!number.is_number_unsigned() || number.get<uint64_t>() > largest_number) return std::nullopt;
    numbers.push_back(number.get<int64_t>());
  }
  return numbers;
}

void add_tensor(const File& file, const std::string& name, const json& entry, int64_t data_start,
                SafetensorsHeader& header) {
  const auto dtype = entry.find("dtype");
  const auto shape = numbers_at(entry, "shape");
  const auto offsets = numbers_at(entry, "data_offsets");
  if (dtype == entry.end() || !dtype->is_string() || !shape || !offsets || offsets->size() != 2) {
    fail_damaged(file, fmt::format("tensor '{}' lacks a valid dtype, shape or data_offsets", name));
  }
  SafetensorsHeader::Place place{dtype->get<std::string>(), data_start + offsets->front(), 1};
  if (element_bytes(place.dtype) == 0) {
    fail(Failure::input, "'{}': tensor '{}' has the unknown type '{}'. Save the weights as F32, F16 or BF16.",
         file.path().string(), name, place.dtype);
  }
  for (int64_t size : *shape) {
    if (size != 0 && place.elements > largest_number / size) {
      fail_damaged(file, fmt::format("tensor '{}' has an impossibly large shape", name));
    }
    place.elements *= size;
  }
  if (offsets->back() - offsets->front() != place.elements * element_bytes(place.dtype)) {
    fail_damaged(file, fmt::format("the shape of tensor '{}' does not match its bytes", name));
  }
  header.tensors.push_back({name, *shape});
  header.places[name] = std::move(place);
}

void add_metadata(const File& file, const json& entries, SafetensorsHeader& header) {
  if (entries.is_null()) return;
  const auto is_text = [](const json& value) { return value.is_string(); };
  if (!entries.is_object() || !std::all_of(entries.begin(), entries.end(), is_text)) {
    fail_damaged(file, "its metadata is not a table of strings");
  }
  entries.get_to(header.metadata);
}

// The tensors have to tile the rest of the file exactly.
void sort_and_check_places(const File& file, int64_t data_start, SafetensorsHeader& header) {
  std::ranges::stable_sort(header.tensors, {}, [&](const StoredTensor& tensor) {
    const SafetensorsHeader::Place& place = header.places.at(tensor.name);
    return std::tuple(place.offset, place.elements);
  });
  const int64_t size = file.size();
  int64_t end = data_start;
  for (const StoredTensor& tensor : header.tensors) {
    const SafetensorsHeader::Place& place = header.places.at(tensor.name);
    if (place.offset != end) {
      fail_damaged(file, fmt::format("tensor '{}' does not start where the one before it ends", tensor.name));
    }
    end += place.elements * element_bytes(place.dtype);
    if (end > size) fail_truncated(file, fmt::format("in tensor '{}'", tensor.name));
  }
  if (end != size) fail_damaged(file, fmt::format("{} follow its last tensor", format_bytes(size - end)));
}

SafetensorsHeader read_header(const File& file) {
  const std::string text = read_header_text(file);
  const json entries = json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!entries.is_object()) fail_damaged(file, "its header is not valid JSON");
  const int64_t data_start = length_bytes + std::ssize(text);
  SafetensorsHeader header;
  for (const auto& entry : entries.items()) {
    if (entry.key() == metadata_key) {
      add_metadata(file, entry.value(), header);
    } else {
      add_tensor(file, entry.key(), entry.value(), data_start, header);
    }
  }
  sort_and_check_places(file, data_start, header);
  return header;
}

template <class Stored>
std::vector<Stored> read_values(const File& file, const SafetensorsHeader::Place& place) {
  std::vector<Stored> values(place.elements);
  file.read(place.offset, std::as_writable_bytes(std::span(values)));
  return values;
}

template <class Stored, class Convert>
std::vector<float> to_floats(const std::vector<Stored>& stored, Convert convert) {
  std::vector<float> values(stored.size());
  std::ranges::transform(stored, values.begin(), convert);
  return values;
}

}  // namespace

SafetensorsReader::SafetensorsReader(const std::filesystem::path& path)
    : file_(path, File::Mode::read), header_(read_header(file_)) {}

std::vector<float> SafetensorsReader::read(const std::string& name) const {
  const auto found = header_.places.find(name);
  if (found == header_.places.end()) {
    fail(Failure::input, "'{}' has no tensor '{}'. Check that it was saved from the same model.",
         file_.path().string(), name);
  }
  const SafetensorsHeader::Place& place = found->second;
  if (place.dtype == "F32") return read_values<float>(file_, place);
  if (place.dtype == "F16") return to_floats(read_values<uint16_t>(file_, place), f16_to_float);
  if (place.dtype == "BF16") return to_floats(read_values<uint16_t>(file_, place), bf16_to_float);
  if (place.dtype == "F64") {
    return to_floats(read_values<double>(file_, place),
                     [](double value) { return static_cast<float>(value); });
  }
  fail(Failure::input, "'{}': tensor '{}' has type {}. Save the weights as F32, F16 or BF16.",
       file_.path().string(), name, place.dtype);
}

std::string extraction_command(const std::filesystem::path& path, const std::string& start) {
  return python_command(
             "import sys; from safetensors.torch import load_file, save_file; "
             "save_file({k: v for k, v in load_file(sys.argv[1]).items() if k.startswith(sys.argv[3])}, "
             "sys.argv[2])",
             path, ".one.safetensors") +
         " " + shell_word(start);
}

void SafetensorsWriter::create(const std::filesystem::path& path, const std::vector<StoredTensor>& tensors,
                               const std::map<std::string, std::string>& metadata) {
  json entries = json::object();
  if (!metadata.empty()) entries[metadata_key] = metadata;
  int64_t end = 0;
  for (const StoredTensor& tensor : tensors) {
    expect(!entries.contains(tensor.name), "no two tensors in a file have the same name");
    const int64_t begin = std::exchange(end, end + TensorType{DType::f32, tensor.shape}.bytes());
    entries[tensor.name] = {{"dtype", "F32"}, {"shape", tensor.shape}, {"data_offsets", {begin, end}}};
  }
  // Metadata may hold a file name that is not UTF-8, which is no reason to lose the weights.
  std::string text = entries.dump(-1, ' ', false, json::error_handler_t::replace);
  text.resize(round_up(std::ssize(text), 8), ' ');  // aligns the tensors for readers that map the file
  const int64_t length = std::ssize(text);

  File file(path, File::Mode::create);
  file.write(0, std::as_bytes(std::span(&length, 1)));
  file.write(length_bytes, std::as_bytes(std::span(text)));
  file.resize(length_bytes + length + end);
  file.close();
}

SafetensorsWriter::SafetensorsWriter(const std::filesystem::path& path)
    : file_(path, File::Mode::update), header_(read_header(file_)) {}

void SafetensorsWriter::write(const std::string& name, std::span<const float> values) {
  const auto found = header_.places.find(name);
  if (found == header_.places.end() || found->second.dtype != "F32" ||
      found->second.elements != std::ssize(values)) {
    fail(Failure::internal, "internal error: '{}' has no room for a tensor '{}' of {} values",
         file_.path().string(), name, values.size());
  }
  file_.write(found->second.offset, std::as_bytes(values));
}

}  // namespace dpdemo
