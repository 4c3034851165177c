#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "cli/commands.h"
#include "cli/inference_setup.h"
#include "core/error.h"
#include "core/units.h"
#include "infer/judge.h"
#include "report/progress.h"
#include "runtime/shared_array.h"

namespace dpdemo {
namespace {

constexpr int64_t most_images = 1'000'000'000;
constexpr int64_t default_judged_images = 10'000;

Dataset open_data(InferenceSetup& setup) {
  const Options& options = setup.options;
  DataRequest request = setup.run.request_for(options.text("data", setup.run.settings.data.source));
  request.skip_bad = request.skip_bad || options.toggle("skip-bad");
  Dataset data = open_dataset(request);
  std::ranges::copy(data.notes, std::back_inserter(setup.overview.notes));
  return data;
}

// The model's number for each of the data's classes. Names decide, unless one side has only numbers.
std::vector<int> match_classes(const Dataset& data, const std::vector<std::string>& known,
                               std::vector<std::string>& notes) {
  std::vector<int> matches;
  std::string unknown;
  for (const std::string& name : data.classes) {
    const auto found = std::ranges::find(known, stored_name(name));
    if (found == known.end() && unknown.empty()) unknown = name;
    matches.push_back(static_cast<int>(found - known.begin()));
  }
  if (unknown.empty()) return matches;

  const auto numbered = [](const std::vector<std::string>& names) {
    return names == numbered_classes(static_cast<int>(names.size()));
  };
  if (known.size() != data.classes.size() || (!numbered(known) && !numbered(data.classes))) {
    const std::span first_few(known.data(), std::min<size_t>(known.size(), 12));
    fail(Failure::input,
         "{} has a class '{}', which the model does not know. Rename it or take it out. The model's {} are: "
         "{}{}",
         data.name, unknown, known.size(), fmt::join(first_few, ", "),
         first_few.size() < known.size() ? ", ..." : "");
  }
  notes.push_back(fmt::format("The {}'s classes have no names, so they are matched by their order.",
                              numbered(known) ? "model" : "data"));
  std::iota(matches.begin(), matches.end(), 0);
  return matches;
}

Answer evaluate_classifier(InferenceSetup& setup) {
  setup.refuse({"judge", "truncation"}, "GANs");
  const Dataset data = open_data(setup);
  const std::vector<int> matches = match_classes(data, setup.run.card.classes, setup.overview.notes);
  if (!data.test)
    setup.overview.notes.emplace_back(
        "The data has no test part, so these are the images that the model was trained on.");
  const Images& images = data.test ? *data.test : *data.train;
  const int64_t count =
      std::min(images.size(), setup.options.integer("images", 1, most_images).value_or(most_images));
  std::vector<int64_t> indexes = random_indexes(images.size(), count);
  std::ranges::sort(indexes);

  const SharedArray<int> guesses(count);
  const auto fill = [&](int64_t index, std::span<uint8_t> pixels) { images.read(indexes[index], pixels); };
  const auto take = [&](int64_t index, int /*output*/, std::span<const float> logits) {
    guesses[index] = static_cast<int>(std::ranges::max_element(logits) - logits.begin());
  };
  const Network network = setup.classifier(setup.run, count, /*features=*/false);
  setup.record_speed(count, run_network(network, setup.target, {count, fill, take}));

  AccuracyResult result{
      .overview = setup.overview, .data = data.name, .classes = setup.run.card.classes, .evaluated = count};
  for (int64_t index = 0; index < count; ++index)
    ++result.confusion[{matches[images.label(indexes[index])], guesses[index]}];
  return {accuracy_text(result), accuracy_json(result)};
}

Answer evaluate_generator(InferenceSetup& setup, std::FILE* out) {
  const Options& options = setup.options;
  const SavedRun& run = setup.run;
  if (!options.has("judge")) {
    fail(Failure::input,
         "a GAN is measured by a classifier that knows such images. Train one on labelled ones, and add "
         "--judge judge:\n"
         "  dpdemo train --model cnn --data '{}' --resolution 32 --out judge",
         options.text("data", run.settings.data.source));
  }
  const SavedRun judge_run(options.text("judge"));
  const Dataset data = open_data(setup);
  // The floor needs a second set of real images, and is of use only if that is as large.
  const int64_t wanted = options.integer("images", 2, most_images).value_or(default_judged_images);
  const int64_t count = std::min(wanted, data.train->size() / 2);
  if (count < 2)
    fail(Failure::input, "{} has {} image(s), and a distance needs at least 4. Use other --data.", data.name,
         data.train->size());

  const Judge judge{setup.classifier(judge_run, count, /*features=*/true), judge_run.card.preprocessing,
                    data.shape, setup.target};
  if (judge.feature_count() > most_judged_features) {
    options.reject(
        "judge",
        fmt::format(
            "its last layer reads {} features, and {} are the most. Use a judge such as cnn or resnet18.",
            judge.feature_count(), most_judged_features));
  }
  std::vector<std::string>& notes = setup.overview.notes;
  if (count < wanted)
    notes.push_back(fmt::format("The data has too few images for two sets of {}.", format_count(wanted)));
  if (count <= judge.feature_count())
    notes.emplace_back("With no more images than features, the distances are rough, and too high.");

  print(out,
        fmt::format(
            "Judging two sets of {} real images, and as many from the generator before and after training.\n",
            format_count(count)));
  const Graph graph = setup.generator_graph(count);
  const Impression generated = judge.of_generated(stored_network(graph, run.weights()), count);
  const Impression untrained = judge.of_generated(fresh_network(graph, run.settings.seed), count);
  const std::vector<int64_t> indexes = random_indexes(data.train->size(), 2 * count);
  const Impression real = judge.of_real(*data.train, std::span(indexes).first(count));
  const Impression other_real = judge.of_real(*data.train, std::span(indexes).last(count));

  const DistanceResult result{.overview = setup.overview,
                              .data = data.name,
                              .judge = judge_run.folder.string(),
                              .features = judge.feature_count(),
                              .evaluated = count,
                              .truncation = setup.truncation,
                              .trained = frechet_distance(real.features, generated.features),
                              .untrained = frechet_distance(real.features, untrained.features),
                              .floor = frechet_distance(real.features, other_real.features),
                              .classes = judge_run.card.classes,
                              .generated_counts = generated.class_counts,
                              .real_counts = real.class_counts};
  return {distance_text(result), distance_json(result)};
}

}  // namespace

Answer eval_command(const Options& options, std::FILE* out) {
  InferenceSetup setup(options);
  return setup.run.settings.model.is_gan() ? evaluate_generator(setup, out) : evaluate_classifier(setup);
}

}  // namespace dpdemo
