#include "lab/run_identity.h"

#include <algorithm>

#include "core/disk.h"
#include "core/text.h"
#include "data/summary.h"
#include "lab/config_text.h"
#include "links/world.h"
#include "models/pt2/import.h"
#include "train/model_card.h"
#include "train/run_folder.h"

namespace dpdemo {
namespace {

namespace fs = std::filesystem;

RunConfig with_defaults(const Setup& setup) {
  RunConfig config = setup.config;
  const Optimization optimization = optimization_of(config, setup.model);
  const DataRequest data = data_request(config, setup.model);
  config.data = data.source;
  config.batch = setup.request.layout.batch;
  if (!config.steps) config.epochs = config.epochs.value_or(1);
  config.precision = setup.hardware.precision;
  config.optimizer = optimization.optimizer;
  config.lr = optimization.rate;
  config.momentum = optimization.momentum;
  config.weight_decay = optimization.weight_decay;
  config.lr_schedule = optimization.schedule;

  const GanOptions gan = gan_options(config, setup.model);
  if (!data.sides.empty()) config.resolution = setup.data->shape.height;
  if (gan.ada) config.ada_images = gan.ada_images;
  if (setup.recipe->takes(Choice::stylegan2)) {
    config.r1_gamma = gan.r1_gamma;
    config.average_images = gan.average_images;
    if (const double clamp = gan.clamp_in(setup.hardware.precision); clamp > 0) config.clamp = clamp;
  }
  return config;
}

// A line for each thing that must be the same. Paths may differ from machine to machine.
std::string agreed_lines(const Setup& setup, const Plan& plan) {
  std::string lines = fmt::format("version {}\n", DPDEMO_VERSION);
  for (std::string& line : settings_lines(setup.config)) {
    std::ranges::replace(line, '\n', ' ');
    lines += line + "\n";
  }

  const Images& images = *setup.data->train;
  lines += fmt::format("{} training images in {} classes, with the fingerprint {}\n", images.size(),
                       setup.data->classes.size(), fingerprint(*setup.data));
  lines += fmt::format("{} test images\n", setup.data->test ? setup.data->test->size() : 0);

  lines += fmt::format("{} parameters\n", plan.graph.parameter_count());
  for (const DevicePlan& device : plan.devices.distinct) {
    size_t instructions = 0;
    for (const Program* program : device.programs()) instructions += program->instructions.size();
    lines += fmt::format("a plan of {} instructions in {} bytes\n", instructions, device.arena_bytes);
  }
  return lines;
}

}  // namespace

std::string repeatable_config(const Setup& setup, const fs::path& folder) {
  RunConfig config = with_defaults(setup);
  config.out = config.resume = "";
  config.profile = config.trace = false;
  // The copies go one level down, out of the way of our own files.
  const auto copy_into = [&](const fs::path& part, std::string& path) {
    if (path.empty()) return;
    const fs::path copy = part / fs::path(path).filename();
    make_folder(folder / part);
    if (!is_exported_network(path)) {
      write_text_file(folder / copy, read_text_file(path));
    } else if (std::error_code ignored; !fs::equivalent(path, folder / copy, ignored)) {
      copy_durably(path, folder / copy);
    }
    path = copy.string();
  };
  const auto make_absolute = [&](const fs::path& part, std::string& path) {
    if (path.empty()) return;
    path = fs::absolute(path).lexically_normal().string();
    if (escape_non_utf8(path) == path) return;
    // TOML holds only UTF-8, so the config names a link.
    const fs::path link = part / ("link" + escape_non_utf8(fs::path(path).filename().string()));
    make_folder(folder / part);
    std::error_code error;
    fs::remove(folder / link, error);
    fs::create_symlink(path, folder / link, error);
    if (error) fail_to_write(folder / link, error.value());
    path = link.string();
  };
  if (is_model_file(config.model)) copy_into("model", config.model);
  if (!is_built_in_schedule(config.schedule)) copy_into("schedule", config.schedule);
  copy_into("cards-file", config.cards_file);
  if (!is_built_in_data(config.data)) make_absolute("data", config.data);
  if (!is_built_in_labels(config.labels)) make_absolute("labels", config.labels);
  if (!is_built_in_cache(config.cache)) make_absolute("cache", config.cache);
  make_absolute("init", config.init);
  return config_text(config);
}

std::vector<Fact> facts_of(const Setup& setup) {
  const RunConfig& config = setup.config;
  const Dataset& data = *setup.data;
  const std::string weights = "The weights were trained for the old one.";
  const std::string position = "The position in the data would be lost.";
  const bool sgd = optimization_of(config, setup.model).optimizer == Optimizer::sgd;
  return {{"model", setup.model.name, weights},
          {"image shape", fmt::format("{}x{}x{}", data.shape.height, data.shape.width, data.shape.channels),
           weights},
          {"number of classes", std::to_string(data.classes.size()), weights},
          {"normalization", name_of(config.normalize), weights},
          {"optimizer", sgd ? "sgd" : "adam", "One cannot use the other's state."},
          {"batch", std::to_string(setup.request.layout.batch),
           "Steps and the position in the data are counted in batches. To save memory, use --micro-batch."},
          {"seed", std::to_string(config.seed), position},
          {"order", config.shuffle ? "shuffled" : "unshuffled", position},
          {"number of training images", std::to_string(data.train->size()), position}};
}

void require_agreement(const Setup& setup, const Plan& plan) {
  const std::vector<std::string> all = world().gather(agreed_lines(setup, plan));
  const std::vector<std::string> first = split(all[0], '\n');
  for (int rank = 1; rank < world().processes(); ++rank) {
    const std::vector<std::string> other = split(all[rank], '\n');
    const auto differing = std::ranges::mismatch(first, other);
    if (differing.in1 == first.end() || differing.in2 == other.end()) continue;
    fail(
        Failure::input,
        "the processes disagree: {} has {}, and {} has {}. Give every machine the same dpdemo, flags, config "
        "file and data.",
        world().name_of(0), *differing.in1, world().name_of(rank), *differing.in2);
  }
}

}  // namespace dpdemo
