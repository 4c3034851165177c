#include "train/recipe.h"

#include <cmath>
#include <numbers>

namespace dpdemo {
namespace {

// Half a cosine wave, as `progress` goes from 0 to 1.
double glide(double from, double to, double progress) {
  return to + (from - to) * (1 + std::cos(std::numbers::pi * progress)) / 2;
}

}  // namespace

double learning_rate(RateSchedule schedule, double peak, int64_t step, int64_t steps, int64_t warmup) {
  if (step < warmup) return peak * static_cast<double>(step + 1) / static_cast<double>(warmup);
  const auto now = static_cast<double>(step - warmup);
  const auto length = static_cast<double>(steps - warmup);
  if (schedule == RateSchedule::constant) return peak;
  if (schedule == RateSchedule::cosine) return glide(peak, 0, now / length);

  const double start = peak / 25;
  const double top = 0.3 * length - 1;
  if (now <= top) return glide(start, peak, now / top);
  return glide(peak, start / 1e4, (now - top) / (length - 1 - top));
}

std::string_view who_takes(Choice choice) {
  switch (choice) {
    case Choice::freeze:
    case Choice::normalize:
    case Choice::label_smoothing:
    case Choice::random_crops:
    case Choice::evaluations:
    case Choice::int8:
    case Choice::other_resolution: return "classifiers";
    case Choice::width:
    case Choice::samples:
    case Choice::ada: return "GANs";
    case Choice::stylegan2: break;
  }
  return "StyleGAN2";
}

std::shared_ptr<const Recipe> make_recipe(const Model& model, const RecipeOptions& options) {
  return model.family == Model::Family::classifier ? classifier_recipe(model, options)
                                                   : gan_recipe(model, options);
}

}  // namespace dpdemo
