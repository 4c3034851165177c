#include <charconv>
#include <cmath>
#include <set>

#include "cli/commands.h"
#include "cli/inference_setup.h"
#include "core/error.h"
#include "core/text.h"
#include "data/writers.h"
#include "runtime/shared_array.h"
#include "train/evaluation.h"

namespace dpdemo {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t most_seeds = 1'000'000;
constexpr int64_t most_in_grid = 256;

// "0-63,100", in that order and each seed once.
std::vector<uint64_t> read_seeds(const Options& options) {
  std::vector<uint64_t> seeds;
  std::set<uint64_t> seen;
  for (const std::string& item : split(options.text("seeds", "0-63"), ',')) {
    const auto refuse = [&] {
      options.reject(
          "seeds",
          fmt::format("'{}' is neither a whole number nor a rising range. Write it like 0-63,100.", item));
    };
    std::vector<uint64_t> ends;
    for (const std::string& digits : split(item, '-')) {
      const char* end = digits.data() + digits.size();
      const auto parsed = std::from_chars(digits.data(), end, ends.emplace_back());
      if (parsed.ec != std::errc() || parsed.ptr != end) refuse();
    }
    if (ends.empty() || ends.size() > 2 || ends.back() < ends[0]) refuse();
    if (ends.back() - ends[0] >= most_seeds - seeds.size()) {
      options.reject("seeds",
                     fmt::format("that is more than {} pictures. Draw them in several runs.", most_seeds));
    }
    for (uint64_t i = 0; i <= ends.back() - ends[0]; ++i) {
      if (seen.insert(ends[0] + i).second) seeds.push_back(ends[0] + i);
    }
  }
  return seeds;
}

// Averages squares of pixels, as training does for its grids.
void shrink(std::span<const float> image, ImageShape shape, int side, std::span<float> to) {
  const int64_t factor = shape.height / side;
  for (int64_t i = 0; i < std::ssize(image); ++i) {
    const int64_t pixel = i / shape.channels;
    const int64_t square = pixel / shape.width / factor * side + pixel % shape.width / factor;
    to[square * shape.channels + i % shape.channels] += image[i] / static_cast<float>(factor * factor);
  }
}

}  // namespace

Answer generate_command(const Options& options, std::FILE* /*out*/) {
  InferenceSetup setup(options);
  const std::vector<uint64_t> seeds = read_seeds(options);
  const int64_t count = std::ssize(seeds);
  const Network generator = stored_network(setup.generator_graph(count), setup.run.weights());

  const fs::path folder = options.text("out", (setup.run.folder / "generated").string());
  std::error_code error;
  fs::create_directories(folder, error);
  if (error)
    fail(Failure::input, "cannot make the folder {}: {}. Name another with --out.", folder.string(),
         error.message());
  GenerateResult result{.truncation = setup.truncation,
                        .seeds = seeds,
                        .folder = folder.string(),
                        .grid = (folder / "grid.png").string(),
                        .in_grid = std::min(count, most_in_grid)};
  for (uint64_t seed : seeds) result.files.push_back((folder / fmt::format("seed-{:04}.png", seed)).string());

  const ImageShape shape = setup.run.card.preprocessing.shape;
  const int side = std::min(shape.height, largest_sample_side);
  const int64_t tile_size = int64_t{side} * side * shape.channels;
  const SharedArray<float> tiles(result.in_grid * tile_size);
  const auto fill = [&](int64_t index, std::span<uint8_t> input) { write_latent_key(seeds[index], input); };
  const auto take = [&](int64_t index, int /*output*/, std::span<const float> image) {
    Picture picture(shape);
    picture.paste(0, shape.height, image.data());
    write_png(result.files[index], shape, picture.pixels);
    if (index < result.in_grid) shrink(image, shape, side, tiles.subspan(index * tile_size, tile_size));
  };
  setup.record_speed(count, run_network(generator, setup.target, {count, fill, take}));

  const auto columns = static_cast<int>(std::ceil(std::sqrt(result.in_grid)));
  Picture grid({static_cast<int>(divide_up(result.in_grid, columns)) * side, columns * side, shape.channels});
  for (int64_t index = 0; index < result.in_grid; ++index) grid.paste(index, side, &tiles[index * tile_size]);
  write_png(result.grid, grid.shape, grid.pixels);

  result.overview = setup.overview;
  return {generate_text(result), generate_json(result)};
}

}  // namespace dpdemo
