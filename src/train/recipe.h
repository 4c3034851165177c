#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "train/gan.h"
#include "train/model_card.h"

namespace dpdemo {

struct Job;
struct Checkup;

enum class RateSchedule { constant, cosine, one_cycle };

// The learning rate for a step, counted from 0, of a run of `steps`. `cosine` is PyTorch's
// CosineAnnealingLR down to 0. `one_cycle` is its OneCycleLR with the default settings, except that the
// momentum stays as it is given. The first `warmup` steps rise evenly to the peak, and the schedule covers
// the rest.
double learning_rate(RateSchedule schedule, double peak, int64_t step, int64_t steps, int64_t warmup = 0);

// What the user may choose for one recipe or another. A recipe passes over what it does not take.
struct RecipeOptions {
  Normalization normalization;
  std::vector<std::string> frozen;  // see graph/freeze.h
  GanOptions gan;
  std::optional<int64_t> sample_every;  // steps between sample grids; 0 for none
  std::optional<int64_t> eval_every;  // steps between evaluations, in place of an epoch; 0 for only the last
  float label_smoothing = 0;
  bool random_crops = false;
};

// The choices that only some recipes take. The last two are made when a trained network is used.
enum class Choice {
  freeze,
  normalize,
  label_smoothing,
  random_crops,
  evaluations,
  width,
  samples,
  ada,
  stylegan2,  // its penalty, average, mixing and clamp
  int8,
  other_resolution
};
// For messages: "classifiers", "GANs" or "StyleGAN2".
std::string_view who_takes(Choice choice);

// What a run uses where the user does not say. A GAN's are its paper's.
struct RecipeDefaults {
  bool uses_adam = false;
  op::Adam adam;  // SGD's momentum is its beta1 too
  double adam_rate = 1e-3;
  double sgd_rate = 0;
  double sgd_weight_decay = 5e-4;  // Adam's is 0
  RateSchedule schedule = RateSchedule::one_cycle;
  std::vector<std::string> two_stage_split;  // Layout::split for two stages; none to have it chosen
};

// A way to train a model, and to use it afterwards. There are two: a classifier learns to name the class of
// an image, and a GAN trains a generator against a discriminator.
class Recipe {
 public:
  // What the trained network gives for each input.
  enum class Output { classes, pictures };

  virtual ~Recipe() = default;

  virtual Output output() const = 0;
  virtual bool takes(Choice choice) const = 0;
  virtual RecipeDefaults defaults() const = 0;

  // Fills in what the recipe asks of its data: labels or none, the sides that it can make, and what synthetic
  // data looks like. Fails with Failure::input if the request's resolution will not do.
  virtual DataRequest suit(DataRequest request) const = 0;
  // The part of a plan's request that says what is trained, and how: all but the layout and the devices.
  virtual PlanRequest request(const Dataset& data, Precision precision, const Op& optimizer,
                              int64_t batch) const = 0;
  // What is saved with the weights. It has no classes if the recipe ignores the labels.
  virtual ModelCard card(const Dataset& data) const = 0;
  // What the user should hear about this pairing of model and data: always, and if they chose neither the
  // data nor its size.
  virtual std::vector<std::string> notes(const Dataset& /*data*/) const { return {}; }
  virtual std::vector<std::string> notes_on_default(const Dataset& /*data*/) const { return {}; }

  // What a run does between steps, on all ranks together: it tests the accuracy, or draws a grid of samples.
  virtual bool checks_after(const Job& job, int64_t step) const = 0;
  virtual void check(const Checkup& checkup) const = 0;

  // Whether weights with this card can have come from this recipe.
  virtual bool fits(const ModelCard& card) const = 0;
  // The trained network alone, from pixels to logits or from keys to pictures. `truncation` is as in Gan.
  virtual std::function<Graph(const Workload&)> trained(const ModelCard& card, Precision precision,
                                                        float truncation) const = 0;
};

std::shared_ptr<const Recipe> classifier_recipe(const Model& model, const RecipeOptions& options);
std::shared_ptr<const Recipe> gan_recipe(const Model& model, const RecipeOptions& options);
// The one that suits the model.
std::shared_ptr<const Recipe> make_recipe(const Model& model, const RecipeOptions& options = {});

}  // namespace dpdemo
