#include "cli/run_folder.h"

#include <fmt/chrono.h>

#include <cerrno>
#include <cstring>

#include "cli/config_file.h"
#include "core/error.h"
#include "core/text.h"
#include "data/writers.h"

namespace dpdemo {
namespace {

namespace fs = std::filesystem;

// Whether it is new.
bool make_folder(const fs::path& folder) {
  std::error_code error;
  const bool made = fs::create_directories(folder, error);
  if (error)
    fail(Failure::input, "cannot make the folder {}: {}. Name another with --out.", folder.string(),
         error.message());
  return made;
}

// The user's options, and every default that affects the result, in case a later version has others.
Options complete_options(const Setup& setup) {
  const Settings& settings = setup.settings;
  const bool gan = settings.model.is_gan();
  Options options;
  for (const auto& [name, value] : Changes{{"model", "cnn"},
                                           {"data", settings.data.source},
                                           {"batch", std::to_string(settings.layout.batch)},
                                           {"epochs", "1"},
                                           {"optimizer", gan ? "adam" : "sgd"},
                                           {"lr", fmt::format("{}", settings.rate)},
                                           {"momentum", fmt::format("{}", settings.momentum)},
                                           {"weight-decay", fmt::format("{}", settings.weight_decay)},
                                           {"lr-schedule", gan ? "constant" : "one-cycle"},
                                           {"seed", "0"},
                                           {"augment", "none"},
                                           {"normalize", "unit"}}) {
    options.set(name, value);
  }
  if (gan) options.set("resolution", std::to_string(setup.data->shape.height));
  if (settings.gan.ada) options.set("ada-images", fmt::format("{}", settings.gan.ada_images));
  if (settings.model.family == Model::Family::stylegan2) {
    options.set("r1-gamma", fmt::format("{}", settings.gan.r1_gamma));
    options.set("average-images", fmt::format("{}", settings.gan.average_images));
  }
  options.merge(setup.options);
  options.set("precision", std::string(name_of(setup.hardware.precision)));
  for (const Flag& flag : all_flags()) {
    if (flag.name == "config" || flag.name == "out" || flag.name == "json" || !flag.only_for.empty())
      options.erase(flag.name);
  }
  return options;
}

}  // namespace

fs::path claim_run_folder(const Setup& setup) {
  if (!setup.options.has("out")) {
    const std::string stem = fmt::format("runs/{:%Y%m%d-%H%M%S}-{}", fmt::localtime(std::time(nullptr)),
                                         setup.settings.model.name);
    fs::path folder = stem;
    for (int copy = 2; !make_folder(folder); ++copy) folder = fmt::format("{}-{}", stem, copy);
    return folder;
  }
  fs::path folder = setup.options.text("out");
  make_folder(folder);
  for (const char* file : {"config.toml", "metrics.csv", "summary.json", "model.safetensors"}) {
    if (fs::exists(folder / file)) {
      setup.options.reject(
          "out", fmt::format("{} already has a {}, and a run never overwrites another. Name a new folder.",
                             folder.string(), file));
    }
  }
  return folder;
}

void write_run_config(const Setup& setup, const fs::path& folder) {
  Options options = complete_options(setup);
  for (const std::string name : {"model", "schedule", "data", "init"}) {
    if (!options.has(name) || is_built_in(name, options.text(name))) continue;
    const fs::path source = options.text(name);
    // The small files are copied, so that the folder stands alone. They go one level down, out of our files'
    // way.
    const bool small = name == "model" || name == "schedule";
    const fs::path copy = fs::path(name) / source.filename();
    if (small) {
      make_folder(folder / name);
      write_text_file(folder / copy, read_text_file(source));
    }
    options.set(name, (small ? copy : fs::absolute(source).lexically_normal()).string());
  }
  write_text_file(folder / "config.toml",
                  "# Repeat this run with: dpdemo --config config.toml\n" + config_text(options));
}

MetricsFile::MetricsFile(const fs::path& folder, const Plan& plan)
    : path_(folder / "metrics.csv"), file_(path_) {
  std::string header = "step,loss,lr,loss_scale,skipped";
  for (size_t phase = 1; phase < plan.phases.size(); ++phase) {
    if (!plan.phases[phase].updates) continue;
    more_phases_.push_back(phase);
    header += fmt::format(",{}_loss", plan.phases[phase].name);
  }
  append(header + (more_phases_.empty() ? "\n" : ",ada_probability\n"));
}

void MetricsFile::add(const StepRecord& record) {
  const StepState& state = record.state;
  std::string row = fmt::format("{},{},{},{},{}", record.step, record.loss, state.learning_rate,
                                state.loss_scale, record.skipped ? 1 : 0);
  const auto add_cell = [&](const std::optional<float>& value) {
    row += value ? fmt::format(",{}", *value) : ",";
  };
  for (size_t phase : more_phases_) add_cell(record.losses[phase]);
  if (!more_phases_.empty()) add_cell(record.gauge);
  append(row + "\n");
}

void write_sample_grid(const fs::path& folder, int64_t step, const Picture& grid) {
  make_folder(folder / "samples");
  for (const std::string& name : {fmt::format("samples/step-{:06}.png", step), std::string("samples.png")}) {
    write_png(folder / name, grid.shape, grid.pixels);
  }
}

void MetricsFile::append(const std::string& row) {
  if (!(file_ << row << std::flush))
    fail(Failure::internal, "cannot write {}: {}", path_.string(), std::strerror(errno));
}

}  // namespace dpdemo
