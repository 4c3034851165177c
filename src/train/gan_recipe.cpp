// How a GAN is trained and sampled. Its graphs are in train/gan.h.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "train/divergence.h"
#include "train/job.h"

namespace dpdemo {
namespace {

// Pastes the generator's pictures for the seeds 0, 1, 2, ... Sharded replicas gather their weights for that,
// so all take part, at the first one's pace.
void draw_samples(const Checkup& at, Picture& grid, int side) {
  const DevicePlan& plan = at.job.plan.devices[at.host.rank()];
  const int64_t count = int64_t{grid.shape.width / side} * (grid.shape.height / side);
  const int64_t at_once = at.job.plan.shard_of(at.host.rank()).largest();
  bool drawn_here = false;
  bool any_finite = false;
  for (int64_t first = 0; first < count; first += at.job.plan.shards[0].largest()) {
    const auto fill = [&](Port /*port*/, std::span<std::byte> inbox) {
      for (int64_t i = 0; i < at_once; ++i)
        reinterpret_cast<uint64_t*>(inbox.data())[i] = latent_key(first + i);
    };
    const auto paste = [&, first](Port /*port*/, std::span<std::byte> bytes) {
      drawn_here = true;
      for (int64_t i = 0; i < at_once && first + i < count; ++i) {
        const auto* image = reinterpret_cast<const float*>(bytes.data() + i * (std::ssize(bytes) / at_once));
        any_finite = any_finite || std::isfinite(image[0]);
        grid.paste(first + i, side, image);
      }
    };
    at.executor.run(plan.evaluate, fill, paste);
  }
  at.executor.drain();
  if (drawn_here && !any_finite) fail_if_ending_on_nan(at.job, at.step);
}

int rank_where_generator_ends(const Plan& plan) {
  const auto in_generator = [](const std::string& layer) { return is_within(layer, "generator"); };
  const auto layers = static_cast<int>(std::ranges::count_if(plan.graph.layers, in_generator));
  return plan.stage_of(layers - 1) * plan.tensor;
}

class GanRecipe final : public Recipe {
 public:
  GanRecipe(Model model, RecipeOptions options) : model_(std::move(model)), options_(std::move(options)) {}

  Output output() const override { return Output::pictures; }

  bool takes(Choice choice) const override {
    if (choice == Choice::stylegan2) return styled();
    return choice == Choice::width || choice == Choice::samples || choice == Choice::ada;
  }

  RecipeDefaults defaults() const override {
    return {.uses_adam = true,
            .adam = styled() ? op::Adam{.beta1 = 0, .beta2 = 0.99} : op::Adam{.beta1 = 0.5},
            .adam_rate = styled() ? 2e-3 : 2e-4,
            .sgd_rate = model_.default_sgd_rate,
            .sgd_weight_decay = 0,
            .schedule = RateSchedule::constant,
            .two_stage_split = {"discriminator"}};
  }

  DataRequest suit(DataRequest request) const override {
    request.synthetic_shape = {model_.resolution, model_.resolution, model_.channels};
    request.synthetic_classes = model_.classes;
    request.needs_labels = false;
    request.sides = sides();
    if (request.resolution != 0 && std::ranges::count(request.sides, request.resolution) == 0) {
      fail(Failure::input, "--resolution: {} makes images of {} pixels. Choose one of those.", model_.name,
           fmt::join(request.sides, ", "));
    }
    return request;
  }

  PlanRequest request(const Dataset& data, Precision precision, const Op& optimizer,
                      int64_t batch) const override {
    if (data.shape.channels != 1 && data.shape.channels != 3) {
      fail(Failure::input, "a GAN makes grey or colour images, and {} has {} channels. Use other --data.",
           data.name, data.shape.channels);
    }
    Gan gan = gan_for(data.shape, precision);
    gan.sample_side = largest_sample_side;
    // The batch that a search tries may differ from this one, which changes no size.
    return {.network = gan,
            .learners = gan.learners(optimizer, batch),
            .phases = gan.phases(),
            .dynamic_loss_scale = precision == Precision::fp16,
            .evaluates = options_.sample_every != 0};
  }

  ModelCard card(const Dataset& data) const override { return {.preprocessing = data.preprocessing}; }

  bool checks_after(const Job& job, int64_t step) const override {
    const int64_t every = options_.sample_every.value_or(std::max<int64_t>(job.steps / 10, 100));
    return every > 0 && (step == job.steps || step % every == 0);
  }

  // The grid is the first replica's. In a pipeline it comes out where the generator ends, and is sent on.
  void check(const Checkup& at) const override {
    const Plan& plan = at.job.plan;
    const int lead = lead_rank(plan);
    const int source = rank_where_generator_ends(plan);
    const int side = std::min(at.job.data.shape.height, largest_sample_side);
    const int columns = side < largest_sample_side ? 8 : 4;
    Picture grid({columns * side, columns * side, at.job.data.shape.channels});
    draw_samples(at, grid, side);

    const std::span bytes = std::as_writable_bytes(std::span(grid.pixels));
    if (source != lead && at.host.rank() == source) at.host.send(bytes.data(), std::ssize(bytes), lead);
    if (source != lead && at.host.rank() == lead) at.host.receive(bytes.data(), std::ssize(bytes), source);
    at.tell([&](Observer& observer) { observer.sampled(at.step, grid); });
  }

  bool fits(const ModelCard& card) const override {
    const ImageShape& shape = card.preprocessing.shape;
    return shape.width == shape.height && std::ranges::count(sides(), shape.height) > 0;
  }

  std::function<Graph(const Workload&)> trained(const ModelCard& card, Precision precision,
                                                float truncation) const override {
    Gan gan = gan_for(card.preprocessing.shape, precision);
    gan.truncation = truncation;
    return gan;
  }

 private:
  bool styled() const { return model_.family == Model::Family::stylegan2; }

  std::vector<int> sides() const {
    std::vector<int> all;
    for (int side = 32; side <= model_.resolution; side *= 2) all.push_back(side);
    return all;
  }

  Gan gan_for(const ImageShape& shape, Precision precision) const {
    Gan gan(model_, shape.height, shape.channels, options_.gan);
    gan.precision = precision;
    gan.size.clamp = static_cast<float>(options_.gan.clamp_in(precision));
    return gan;
  }

  Model model_;
  RecipeOptions options_;
};

}  // namespace

std::shared_ptr<const Recipe> gan_recipe(const Model& model, const RecipeOptions& options) {
  return std::make_shared<GanRecipe>(model, options);
}

}  // namespace dpdemo
