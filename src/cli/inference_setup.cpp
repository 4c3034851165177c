#include "cli/inference_setup.h"

#include "cli/int8_calibration.h"
#include "cli/setup.h"
#include "core/error.h"
#include "infer/fold.h"
#include "infer/quantize.h"

namespace dpdemo {

InferenceSetup::InferenceSetup(const Options& given)
    : options(given),
      run(given.operands.at(0),
          static_cast<int>(given.integer("resolution", 1, largest_image_side).value_or(0))) {
  int8 = options.text("precision") == "int8";
  if (run.settings.model.is_gan()) refuse({"resolution", "calibrate"}, "classifiers");
  if (run.settings.model.is_gan() && int8)
    options.reject("precision", "int8 is for classifiers. Use fp32, fp16 or bf16.");
  if (options.has("calibrate") && !int8)
    options.reject("calibrate", "this is for int8. Add --precision int8.");

  Options of_device;
  for (const char* name : {"backend", "devices", "cores", "memory", "workspace", "timeout", "precision"}) {
    if (!options.has(name)) continue;
    if (options.list(name).size() > 1) options.reject(name, "this command uses one device. Give one value.");
    of_device.set(name, options.text(name));
  }
  if (int8) of_device.set("precision", "fp32");
  const Settings settings(of_device);
  if (int8 && (settings.backend ? settings.backend == Backend::cuda : nvidia_card_present())) {
    options.reject("precision",
                   "int8 runs only on the CPU back end, not on CUDA. Add --backend cpu, or use fp16 or bf16 "
                   "on the GPU.");
  }
  Machine machine;
  // The launcher holds all weights in fp32, and folds them there.
  hardware = choose_hardware(settings, machine, Purpose::run,
                             static_cast<int64_t>(std::filesystem::file_size(run.weights())));

  target = {.cuda = hardware.backend == Backend::cuda,
            .options = hardware.devices[0].options,
            .batch = options.integer("batch", 1, largest_batch).value_or(0)};
  suit_to_hardware(target.limits, settings, hardware);
  truncation = static_cast<float>(options.number("truncation", -10, 10).value_or(1));
  overview = {.folder = run.folder.string(),
              .model = run.settings.model.name,
              .backend = target.cuda ? "cuda" : "cpu",
              .emulated = hardware.emulated,
              .device = hardware.devices[0].name,
              .precision = int8 ? "int8" : std::string(name_of(hardware.precision)),
              .notes = hardware.notes};
}

Network InferenceSetup::classifier(const SavedRun& of, int64_t count, bool features) {
  Network network = stored_network(graph_for(of.classifier(hardware.precision), count, target), of.weights());
  if (features) tap_features(network.graph);
  fold_batch_norms(network);
  if (int8) quantize(network, int8_ranges(*this, network.graph));
  return network;
}

Graph InferenceSetup::generator_graph(int64_t count) const {
  return graph_for(run.generator(hardware.precision, truncation), count, target);
}

void InferenceSetup::refuse(std::initializer_list<const char*> flags, std::string_view what) const {
  for (const char* name : flags) {
    if (options.has(name))
      options.reject(name, fmt::format("this is for {}, and {} is not one. Leave it out.", what,
                                       run.settings.model.name));
  }
}

void InferenceSetup::record_speed(int64_t images, double seconds) {
  if (!hardware.emulated) overview.images_per_second = static_cast<double>(images) / seconds;
}

}  // namespace dpdemo
