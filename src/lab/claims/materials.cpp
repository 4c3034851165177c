#include "lab/claims/materials.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/text.h"
#include "data/generated.h"
#include "data/resize.h"
#include "data/writers.h"
#include "estimate/cards.h"

namespace dpdemo::claims {
namespace {

namespace fs = std::filesystem;

constexpr int64_t picture_count = 30;

// An IDX file of bytes starts with its type, its number of dimensions, and their sizes in big-endian order.
std::string idx_header(const std::vector<int>& sizes) {
  std::string header{0, 0, 8, static_cast<char>(sizes.size())};
  for (const int size : sizes) {
    for (int shift = 24; shift >= 0; shift -= 8) header += static_cast<char>(size >> shift);
  }
  return header;
}

void write_idx(const std::string& stem, const Dataset& data, const Images& images,
               const std::vector<std::string>& figures, int count) {
  std::string pixels = idx_header({count, data.shape.height, data.shape.width});
  std::string labels = idx_header({count});
  std::vector<uint8_t> image(data.shape.bytes());
  for (int64_t index = 0; count > 0; ++index) {
    const auto figure = std::ranges::find(figures, data.classes[images.label(index)]);
    if (figure == figures.end()) continue;
    images.read(index, image);
    pixels.append(image.begin(), image.end());
    labels += static_cast<char>(figure - figures.begin());
    --count;
  }
  write_text_file(stem + "-images-idx3-ubyte", pixels);
  write_text_file(stem + "-labels-idx1-ubyte", labels);
}

}  // namespace

std::string write_wide_network(const fs::path& folder, int width) {
  std::string name = fmt::format("wide-{}.toml", width);
  write_text_file(folder / name, fmt::format(R"(format = 1
input = {{ channels = 1, resolution = 28, classes = 10 }}
defaults = {{ batch = 64, lr = 0.03 }}

layers = [
  {{ type = "repeat", times = 2, layers = [
    {{ type = "conv", out = 16, size = 3 }},
    {{ type = "batch_norm" }},
    {{ type = "relu" }},
    {{ type = "max_pool", size = 2 }},
  ] }},
  {{ type = "repeat", times = 6, layers = [{{ type = "linear", out = {}, init = "he" }}, {{ type = "relu" }}] }},
  {{ type = "linear" }},
]
)",
                                             width));
  return name;
}

void write_shapes_task(const fs::path& folder, const std::vector<std::string>& figures, int training_images,
                       int test_images) {
  const Dataset shapes = shapes_dataset();
  const auto classes = static_cast<int>(figures.size());
  fs::create_directories(folder);
  write_idx(folder / "train", shapes, *shapes.train, figures, classes * training_images);
  write_idx(folder / "t10k", shapes, *shapes.test, figures, classes * test_images);
}

void write_shapes_pictures(const fs::path& folder, int side) {
  const Dataset shapes = shapes_dataset();
  const Preprocessing wanted{.shape = {side, side, shapes.shape.channels}};
  std::vector<uint8_t> image(shapes.shape.bytes());
  std::vector<uint8_t> resized(wanted.shape.bytes());
  for (int64_t index = 0; index < picture_count; ++index) {
    shapes.train->read(index, image);
    resize(image, shapes.shape, wanted, resized);
    const fs::path of_class = folder / shapes.classes[shapes.train->label(index)];
    fs::create_directories(of_class);
    write_png(of_class / fmt::format("{}.png", index), wanted.shape, resized);
  }
}

std::vector<std::string> write_slower_cards(const fs::path& file, std::string_view like,
                                            const std::vector<double>& shares) {
  const CardSpec& card = find_card(like);
  std::string text = "format = 1\n";
  std::vector<std::string> names;
  names.reserve(shares.size());
  for (const double share : shares) {
    const double rate = share * card.memory_gb_per_second;
    names.push_back(fmt::format("{}-at-{:.0f}", like, rate));
    text += fmt::format("\n[[card]]\nname = \"{}\"\nlike = \"{}\"\nmemory_gb_s = {}\n", names.back(),
                        card.name, rate);
  }
  write_text_file(file, text);
  return names;
}

}  // namespace dpdemo::claims
