// libFuzzer targets for the parsers that we wrote. `fuzz --target=NAME` runs one. A parser may refuse its
// input with Failure::input. Any other exception is a fault, as is all that the sanitizers see.

#include <algorithm>
#include <fstream>
#include <iostream>
#include <map>

#include "core/error.h"
#include "core/units.h"
#include "data/arrays/readers.h"
#include "data/media/decoders.h"
#include "data/media/labels.h"
#include "data/media/recording.h"
#include "data/safetensors.h"
#include "models/network_file.h"
#include "models/pt2/import.h"
#include "parallel/schedule.h"

namespace dpdemo {
namespace {

// Files in memory. The input is cut into them at each "@@@@".
class CutInput final : public FileTree {
 public:
  CutInput(Bytes bytes, const std::vector<std::string>& names) : FileTree("fuzz") {
    std::vector<Entry> files;
    for (size_t start = 0; files.size() < names.size() && start <= bytes.size();) {
      const size_t end = std::min(as_text(bytes).find("@@@@", start), bytes.size());
      files.push_back({names[files.size()], static_cast<int64_t>(end - start)});
      contents_[files.back().path] = bytes.subspan(start, end - start);
      start = end + 4;
    }
    set_files(std::move(files));
  }

  std::unique_ptr<Input> open(const Entry& file) const override {
    return std::make_unique<Piece>(file.path, contents_.at(file.path));
  }
  bool on_disk() const override { return false; }

 private:
  struct Piece final : Input {
    Piece(const std::string& name, Bytes content) : Input(name), bytes(content) {}
    int64_t size() const override { return std::ssize(bytes); }
    void read(int64_t offset, std::span<uint8_t> to) override {
      std::ranges::copy(bytes.subspan(offset, to.size()), to.begin());
    }
    Bytes bytes;
  };

  std::map<std::string, Bytes> contents_;
};

template <auto reader>
void read_array_set(Bytes bytes, const std::vector<std::string>& names) {
  DataRequest request;
  request.skip_bad = bytes.size() % 2 == 1;
  request.needs_labels = bytes.size() % 7 != 0;
  request.evaluate_only = bytes.size() % 11 == 0;
  const std::optional<Dataset> data = reader(CutInput(bytes, names), request);
  if (!data) return;
  std::vector<uint8_t> pixels(data->shape.bytes());
  for (const Images* images : {data->train.get(), data->test.get()}) {
    for (int64_t i = 0; images != nullptr && i < images->size(); ++i) {
      expect(images->label(i) >= 0 && images->label(i) < std::ssize(data->classes), "a label has a class");
      images->read(i, pixels);
    }
  }
}

// For parsers that take a path. scripts/fuzz runs each target in a folder of its own.
std::string saved(Bytes bytes, const std::string& name) {
  expect(!(std::ofstream(name, std::ios::binary) << as_text(bytes) << std::flush).fail(),
         "the input is saved");
  return name;
}

template <ArrayFormat format>
std::optional<Dataset> read_arrays(const FileTree& tree, const DataRequest& request) {
  std::optional<Found> found = read_plain_arrays(tree, request, format);
  return found ? std::optional(std::move(found->data)) : std::nullopt;
}

void fuzz_idx(Bytes bytes) {
  read_array_set<read_arrays<ArrayFormat::idx>>(bytes, {"train-images-idx3-ubyte", "train-labels-idx1-ubyte",
                                                        "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"});
}

void fuzz_cifar(Bytes bytes) {
  if (as_text(bytes).ends_with("100"))
    return read_array_set<read_cifar>(bytes, {"train.bin", "fine_label_names.txt", "test.bin"});
  read_array_set<read_cifar>(bytes, {"data_batch_1.bin", "batches.meta.txt", "test_batch.bin"});
}

void fuzz_npy(Bytes bytes) {
  read_array_set<read_arrays<ArrayFormat::numpy>>(bytes,
                                                  {"x_train.npy", "y_train.npy", "x_test.npy", "y_test.npy"});
}

void fuzz_csv(Bytes bytes) { read_array_set<read_csv>(bytes, {"train.csv", "test.csv"}); }

// The whole input as one file.
template <class Use>
void with_file(Bytes bytes, Use use) {
  const CutInput tree(bytes, {"fuzz"});
  use(*tree.open(tree.files()[0]));
}

// For BMP, and for our way through a TIFF's strips and tiles.
template <auto decode>
void fuzz_picture(Bytes bytes) {
  with_file(bytes, [](Input& file) {
    const std::vector<uint8_t> whole = file.head(file.size());
    const PictureInfo info = decode({file, whole, /*header_only=*/true}).info;
    if (int64_t{info.height} * info.width > MiB) return;  // allowed, but slow to clear
    const Decoded decoded = decode({file, whole});
    expect(std::ssize(decoded.picture.pixels) + std::ssize(decoded.deep) == decoded.picture.shape.bytes(),
           "pixels fill their shape");
  });
}

// For our way through a WAV's chunks.
void fuzz_wav(Bytes bytes) {
  with_file(bytes, [](Input& file) { check_recording(file, /*thorough=*/true); });
}

// A table of labels, for files that have no content.
void fuzz_labels(Bytes bytes) {
  const std::string table = as_text(bytes).starts_with('{') ? "dataset.json" : "labels.csv";
  const std::string input = std::string(as_text(bytes)) + "@@@@@@@@@@@@@@@@";
  const CutInput tree({reinterpret_cast<const uint8_t*>(input.data()), input.size()},
                      {table, "train/1.png", "train/2.png", "val/1.png", "val/a b.jpg"});
  Entries media;
  for (const FileTree::Entry& file : tree.files()) {
    if (file.path != table) media.push_back(&file);
  }
  DataRequest request;
  request.skip_bad = bytes.size() % 2 == 1;
  if (bytes.size() % 3 != 0) request.labels = tree.name(table);
  Dataset data;
  const LabelledFiles files = label_files(tree, media, request, data);
  for (const auto* part : {&files.train, &files.test}) {
    for (const LabelledFile& item : *part)
      expect(item.label < std::ssize(data.classes), "a label has a class");
  }
}

void fuzz_safetensors(Bytes bytes) {
  const SafetensorsReader reader(saved(bytes, "input.safetensors"));
  for (const StoredTensor& tensor : reader.tensors()) reader.read(tensor.name);
}

void fuzz_network(Bytes bytes) {
  const Model model = load_network_file(saved(bytes, "input.toml"));
  Graph graph{{.images = 2}};
  graph.keys = graph.add_tensor({DType::u64, {2}});
  const TensorId images =
      graph.add_tensor({DType::f32, {2, model.resolution, model.resolution, model.channels}});
  model.network(Scope(), {&graph, images}, model.classes);
}

// The JSON files of an archive, and one that stands for every tensor's bytes. libzip's part is left out.
void fuzz_pt2(Bytes bytes) {
  const std::vector<std::string> paths{"models/model.json", "data/weights/model_weights_config.json",
                                       "data/constants/model_constants_config.json", "tensor"};
  const CutInput tree(bytes, paths);
  const auto read = [&](const std::string& path, int64_t /*limit*/) {
    const bool is_json = std::ranges::count(paths, path) > 0;
    const auto file = std::ranges::find(tree.files(), is_json ? path : "tensor", &FileTree::Entry::path);
    return file == tree.files().end() ? "" : std::string(as_text(tree.open(*file)->head(file->bytes)));
  };
  const Model model = import_network(pt2::parse_archive("fuzz.pt2", read));
  Graph graph{{.images = 2}};
  graph.keys = graph.add_tensor({DType::u64, {2}});
  const TensorId images =
      graph.add_tensor({DType::bf16, {2, model.resolution, model.imported->width, model.channels}});
  model.network(Scope(), {&graph, images}, bytes.size() % 2 == 0 ? model.classes : 7);
  for (const Variable& variable : graph.variables) {
    const int64_t elements = graph.tensors[variable.value].elements();
    if (variable.initial && elements < MiB)
      expect(std::ssize(variable.initial()) == elements, "weights fill their shape");
  }
}

void fuzz_schedule(Bytes bytes) {
  const Schedule schedule = parse_schedule(as_text(bytes), "schedule");
  for (const auto& order : schedule.custom) expect(most_in_flight(order) >= 1, "each stage has work");
}

void fuzz_size(Bytes bytes) { expect(parse_bytes(as_text(bytes), "--memory") >= 1, "a size is positive"); }

void (*chosen)(Bytes) = nullptr;

}  // namespace
}  // namespace dpdemo

// libFuzzer passes over arguments that begin with two dashes.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  using namespace dpdemo;
  const std::map<std::string, void (*)(Bytes)> targets{{"bmp", fuzz_picture<decode_bmp>},
                                                       {"cifar", fuzz_cifar},
                                                       {"csv", fuzz_csv},
                                                       {"labels", fuzz_labels},
                                                       {"idx", fuzz_idx},
                                                       {"network", fuzz_network},
                                                       {"npy", fuzz_npy},
                                                       {"pt2", fuzz_pt2},
                                                       {"safetensors", fuzz_safetensors},
                                                       {"schedule", fuzz_schedule},
                                                       {"size", fuzz_size},
                                                       {"tiff", fuzz_picture<decode_tiff>},
                                                       {"wav", fuzz_wav}};
  for (const auto& [name, target] : targets) {
    if (std::count(*arguments, *arguments + *count, "--target=" + name) > 0) chosen = target;
  }
  if (chosen != nullptr) return 0;
  std::cerr << "Give --target=NAME, as scripts/fuzz does.\n";
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    dpdemo::chosen({data, size});
  } catch (const dpdemo::Error& error) {
    if (error.kind() != dpdemo::Failure::input) throw;
  }
  return 0;
}
