#include "cli/inference_setup.h"

#include "cli/setup.h"
#include "core/error.h"
#include "infer/fold.h"

namespace dpdemo {

InferenceSetup::InferenceSetup(const Options& given)
    : options(given),
      run(given.operands.at(0),
          static_cast<int>(given.integer("resolution", 1, largest_image_side).value_or(0))) {
  if (run.settings.model.is_gan()) refuse({"resolution"}, "classifiers");
  Options of_device;
  for (const char* name : {"backend", "devices", "cores", "memory", "workspace", "timeout", "precision"}) {
    if (!options.has(name)) continue;
    if (options.list(name).size() > 1) options.reject(name, "this command uses one device. Give one value.");
    of_device.set(name, options.text(name));
  }
  const Settings settings(of_device);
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
              .precision = std::string(name_of(hardware.precision)),
              .notes = hardware.notes};
}

Network InferenceSetup::classifier(const SavedRun& of, int64_t count, bool features) {
  Network network = stored_network(graph_for(of.classifier(hardware.precision), count, target), of.weights());
  if (features) tap_features(network.graph);
  fold_batch_norms(network);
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
