#pragma once

#include <optional>
#include <string>
#include <vector>

#include "estimate/card_system.h"
#include "plan/plan.h"
#include "runtime/backend.h"
#include "train/recipe.h"

namespace dpdemo {

inline constexpr int most_devices = 1024;  // in a plan; a run takes fewer
inline constexpr int64_t largest_batch = 1 << 24;

enum class Backend { cuda, cpu };
// The words ddp, pipeline and fsdp are other names for these, and end in src/cli.
enum class Mode { single, data, model, sharded, tensor, automatic };
enum class Optimizer { sgd, adam, adamw };
enum class Fuse { on, off };
enum class LinkPrecision { fp32, bf16 };
enum class Augmentation { none, flip, crop_flip, random_resized_crop, ada };

// Unequal parts of the batch.
struct Shares {
  std::vector<double> parts;  // one for each copy of the network; none for equal parts
  bool automatic = false;     // in proportion to the devices' speeds
};

struct Buckets {
  int count = 0;           // 0 for the usual ones
  bool automatic = false;  // as many as suit the link
};

// All that a user can say about a run. Each field is the flag of that name, which `dpdemo --help-all`
// explains. One that is left empty is chosen from the others, the model, the data or the hardware.
struct RunConfig {
  // The lists of cores, memory and cards have one value for all devices, or one for each.
  std::optional<int> gpus;
  std::vector<int> devices;
  bool share_gpu = false;
  std::optional<Backend> backend;
  std::vector<int> cores;
  std::vector<int64_t> memory;
  std::vector<std::string> cards;
  std::string cards_file;
  Wiring link;
  int64_t link_speed = 0;            // bytes per second; 0 for no limit
  std::optional<int> gpus_per_node;  // see Wiring for what holds without these two
  int64_t network = 0;               // bytes per second
  Framework framework = Framework::dpdemo;
  int64_t workspace = 0;
  std::optional<Fuse> fuse;
  bool deterministic = false;
  bool cuda_graph = true;
  double timeout = DeviceOptions().timeout_seconds;

  std::optional<Mode> mode;
  std::optional<int64_t> batch;
  std::optional<int64_t> micro_batch;
  Shares shares;
  std::optional<int> zero;
  std::optional<int> tensor;
  std::optional<int> stages;
  std::string schedule;
  std::vector<std::string> split;
  LinkPrecision link_precision = LinkPrecision::fp32;
  Buckets buckets;
  bool sync_bn = false;
  bool recompute = false;
  bool refuses_recompute = false;  // --recompute=false was said, which binds --mode auto

  std::string model = "cnn";
  std::string data;
  std::string labels;
  bool skip_bad = false;
  std::string cache = "auto";
  std::optional<int> resolution;
  std::optional<int> channels;
  std::optional<int64_t> steps;  // the length is one epoch if neither of these is given
  std::optional<int64_t> epochs;
  std::optional<Precision> precision;
  double loss_scale = 65536;
  std::optional<Optimizer> optimizer;
  std::optional<double> lr;
  std::optional<double> momentum;
  std::optional<double> weight_decay;
  std::optional<RateSchedule> lr_schedule;
  int64_t warmup = 0;
  double clip_grad = 0;
  double label_smoothing = 0;
  std::optional<int64_t> eval_every;
  int64_t patience = 0;
  int64_t seed = 0;
  bool shuffle = true;
  Augmentation augment = Augmentation::none;
  Normalization normalize;
  std::string init;
  std::vector<std::string> freeze;

  std::optional<double> width;
  std::optional<double> r1_gamma;
  std::optional<double> average_images;
  std::optional<double> style_mixing;
  std::optional<double> ada_images;
  std::optional<double> clamp;
  std::optional<int64_t> sample_every;

  std::optional<int64_t> checkpoint_every;
  std::optional<double> checkpoint_minutes;
  bool baseline = true;

  // These are not saved with a run.
  std::string out;
  std::string resume;
  bool profile = false;
  bool trace = false;
};

// One of the configurations that a study compares. The label says what sets it apart, as in "--lr 0.1".
struct Variant {
  std::string label;
  RunConfig config;
};

// How the weights are updated, with the model's defaults filled in.
struct Optimization {
  Optimizer optimizer = Optimizer::sgd;
  double rate = 0;
  double momentum = 0;
  double weight_decay = 0;
  RateSchedule schedule = RateSchedule::constant;
  Op update;
};

// What a configuration comes to. Each fails with Failure::input where its fields do not go together.
int device_count(const RunConfig& config);
Mode mode_of(const RunConfig& config);
int stage_count(const RunConfig& config);
int tensor_size(const RunConfig& config);
Schedule schedule_of(const RunConfig& config);
// Under --mode auto, it has only what the user has fixed. lab/choosing.h chooses the rest.
Layout layout_of(const RunConfig& config, const Model& model);
DataRequest data_request(const RunConfig& config, const Model& model);
Optimization optimization_of(const RunConfig& config, const Model& model);
GanOptions gan_options(const RunConfig& config, const Model& model);
std::shared_ptr<const Recipe> recipe_of(const RunConfig& config, const Model& model);
// The built-in cards, and those of the cards file.
std::vector<CardSpec> known_cards(const RunConfig& config);

// Any other name is a path.
bool is_built_in_data(const std::string& name);
bool is_built_in_cache(const std::string& name);
bool is_built_in_labels(const std::string& name);
bool is_built_in_schedule(const std::string& name);

}  // namespace dpdemo
