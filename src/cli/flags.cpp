#include <algorithm>
#include <numeric>

#include "cli/commands.h"

namespace dpdemo {
namespace {

size_t edit_distance(const std::string& a, const std::string& b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)});
      diagonal = row[j];
      row[j] = best;
    }
  }
  return row.back();
}

}  // namespace

const std::vector<Flag>& all_flags() {
  constexpr auto toggle = Flag::Type::toggle;
  constexpr auto number = Flag::Type::number;
  constexpr auto text = Flag::Type::text;
  constexpr auto path = Flag::Type::path;
  // clang-format off
  static const std::vector<Flag> flags{
      {"gpus", number, "N", "number of devices (1); scale takes a list (1,2,4,8)", "Devices"},
      {"devices", text, "0,2", "which cards to use", "Devices"},
      {"share-gpu", toggle, "", "put several ranks on one card", "Devices"},
      {"backend", text, "cuda|cpu|auto", "auto takes CUDA where there is a GPU", "Devices"},
      {"cores", text, "N[,N]", "cores per CPU device (an equal share)", "Devices"},
      {"memory", text, "8GiB[,24GiB]", "cap on each device's planned bytes", "Devices"},
      {"card", text, "NAME[,NAME]", "train: borrow this card's capacity; plan, oom, scale: answer for it", "Devices"},
      {"cards-file", path, "FILE", "a .toml file with your own cards and prices", "Devices"},
      {"link", text, "auto|nvlink|pcie|host", "route between devices; an estimate also takes pcie3x8, pcie4x16...", "Devices"},
      {"link-speed", text, "1GB/s", "throttle the host link", "Devices"},
      {"gpus-per-node", number, "N", "estimate for machines with this many cards each", "Devices", "plan oom scale cards"},
      {"network", text, "100Gb/s", "the speed of each machine's link to the others", "Devices", "plan oom scale cards"},
      {"framework", text, "dpdemo|pytorch", "whose memory and speed to answer for (dpdemo)", "Devices", "plan oom scale cards"},
      {"workspace", text, "SIZE", "the libraries' scratch memory (256MiB on a GPU)", "Devices"},
      {"fuse", text, "on|off", "join operators, for fewer passes over memory; no card has timed this yet (off)", "Devices"},
      {"deterministic", toggle, "", "the same bits on every GPU run, at some cost in speed", "Devices"},
      {"no-cuda-graph", toggle, "", "launch each kernel from the host", "Devices"},
      {"timeout", number, "SECONDS", "give up on a device that stalls this long (600)", "Devices"},

      {"mode", text, "single|data|model|sharded|tensor|auto|ddp|pipeline|fsdp", "data is DDP (the default on several devices), model a pipeline, sharded ZeRO, auto the fastest that fits", "Layout"},
      {"batch", number, "B", "images per optimizer step, over all devices", "Layout"},
      {"micro-batch", number, "M", "images that a device works on at once: gradient accumulation", "Layout"},
      {"shares", text, "3,1|auto", "unequal parts of the batch", "Layout"},
      {"zero", number, "1|2|3", "what sharded mode divides: the optimizer (1), also the gradients, also the weights (FSDP)", "Layout"},
      {"tensor", number, "K", "tensor parallelism: divide each layer among groups of K devices", "Layout"},
      {"stages", number, "K", "pipeline stages in each data-parallel replica", "Layout"},
      {"schedule", path, "NAME", "the order that sets the pipeline bubble: naive, gpipe, 1f1b (default), interleaved, zero-bubble or a file", "Layout"},
      {"split", text, "LAYER[,LAYER]", "the layers that open stages 1, 2, ...", "Layout"},
      {"link-precision", text, "fp32|bf16", "what the filters' gradients travel in (fp32)", "Layout"},
      {"buckets", text, "N", "send the gradients in N buckets, or with auto as suits the link, and update each as it arrives", "Layout"},
      {"sync-bn", toggle, "", "batch-norm statistics over all devices (SyncBatchNorm)", "Layout"},
      {"recompute", toggle, "", "activation checkpointing: less memory for more compute", "Layout"},

      {"model", path, "NAME", "cnn (default), resnet18, resnet50, vgg16, mobilenet-v2, vit-tiny, dcgan, stylegan2-e, stylegan2-f, a .toml file or PyTorch's .pt2", "Training"},
      {"data", path, "NAME", "fashion-mnist, shapes, synthetic, or a folder or file of your own", "Training"},
      {"labels", path, "FILE.csv", "a table of file names and classes; or folders, or names as in cat.1.jpg", "Training"},
      {"skip-bad", toggle, "", "count empty and damaged files, and go on without them", "Training"},
      {"cache", path, "DIR", "keep decoded images in a folder, in memory (auto, the default) or not at all (off)", "Training"},
      {"resolution", number, "R", "resize the images to R x R", "Training"},
      {"channels", number, "C", "read the images as grey (1) or colour (3), as --init may need", "Training"},
      {"steps", number, "N", "length of the run", "Training"},
      {"epochs", number, "N", "length of the run (1)", "Training"},
      {"precision", text, "fp32|tf32|fp16|bf16|auto", "fp16 and bf16 are mixed precision (AMP); auto is the fastest here", "Training"},
      {"loss-scale", number, "S", "fp16's first loss scale (65536)", "Training"},
      {"optimizer", text, "sgd|adam|adamw", "PyTorch's formulas (sgd)", "Training"},
      {"lr", number, "RATE", "learning rate, or the schedule's peak", "Training"},
      {"momentum", number, "M", "SGD's momentum, or Adam's beta1 (0.9)", "Training"},
      {"weight-decay", number, "W", "L2 penalty (0.0005 for sgd, 0 for adam), or the decay of adamw (0.01)", "Training"},
      {"lr-schedule", text, "constant|cosine|one-cycle", "(one-cycle, or cosine after a warm-up)", "Training"},
      {"warmup", number, "STEPS", "raise the rate evenly over the first steps", "Training"},
      {"clip-grad", number, "NORM", "scale the gradients down to this global norm", "Training"},
      {"label-smoothing", number, "E", "spread this share of each label over all classes (0)", "Training"},
      {"eval-every", number, "STEPS", "evaluate this often; 0 for only at the end (every epoch)", "Training"},
      {"patience", number, "N", "early stopping: end after N evaluations with no gain in accuracy", "Training"},
      {"seed", number, "N", "(0)", "Training"},
      {"no-shuffle", toggle, "", "read the images in order", "Training"},
      {"augment", text, "none|flip|crop-flip|random-resized-crop|ada", "(none); ada adapts to a GAN's discriminator", "Training"},
      {"normalize", text, "MEANS/STDS", "as in 0.5,0.5,0.5/0.25,0.25,0.25, or imagenet; unit (default) is x / 127.5 - 1", "Training"},
      {"init", path, "FILE", "start from the weights in a .safetensors file", "Training"},
      {"freeze", text, "NAME[,NAME]", "layers that do not learn, or backbone for all but the last", "Training"},

      {"width", number, "FACTOR", "scale the number of channels (1)", "GANs"},
      {"r1-gamma", number, "G", "weight of the R1 penalty (10 for stylegan2-f, 100 for -e)", "GANs"},
      {"average-images", number, "N", "half-life of StyleGAN2's averaged generator (10000)", "GANs"},
      {"style-mixing", number, "P", "share of StyleGAN2's training images that mix two latents (0.9)", "GANs"},
      {"ada-images", number, "N", "images in which ada's probability can go from 0 to 1 (500000)", "GANs"},
      {"clamp", number, "BOUND", "on StyleGAN2's activations; 0 for none (256 in fp16, and otherwise 0)", "GANs"},
      {"sample-every", number, "STEPS", "write a sample grid this often; 0 for never (a tenth of the run)", "GANs"},

      {"config", path, "FILE", "a .toml file with these names as keys; flags win", "Output"},
      {"out", path, "DIR", "the run's or report's folder (a new one under runs/; for plan, none)", "Output"},
      {"resume", path, "DIR", "go on with the run in this folder; flags change its layout or length", "Output", "train"},
      {"checkpoint-every", number, "STEPS", "save this often, besides at Ctrl-C and at the end", "Output"},
      {"checkpoint-minutes", number, "M", "save this often (10 with no --checkpoint-every); 0 for never", "Output"},
      {"no-baseline", toggle, "", "skip the one-device run that speedup is measured against", "Output"},
      {"json", toggle, "", "one JSON object on standard output, the rest on standard error", "Output"},

      {"profile", toggle, "", "after the run, time each operator against its roofline", "Output", "train sweep"},
      {"trace", toggle, "", "write one step as trace.json, for Perfetto; plan estimates it for --card", "Output", "train plan sweep"},
      {"save", path, "FILE", "", "Output", "calibrate"},
      {"measure", toggle, "", "", "Output", "calibrate"},
      {"seconds", number, "S", "", "Output", "calibrate"},
      {"programs", toggle, "", "list every device's instructions", "Output", "plan"},
      {"no-remedies", toggle, "", "answer sooner, without the search for what would fit", "Output", "plan"},
      {"compare", text, "FLAG=A,B", "try each value; may be repeated, for every combination", "Study", "oom scale sweep"},
      {"device-batch", number, "B", "fix the batch per device, in place of the total", "Study", "scale"},
      {"repeats", number, "N", "timed runs for each number of devices (3)", "Study", "scale"},
      {"budget", number, "DOLLARS", "what may be spent on cards", "Study", "cards"},
      {"all", toggle, "", "list every card and pair, and not only the best for their price", "Study", "cards"},
      {"cloud-rate", number, "USD", "the price of a rented card for an hour", "Study", "cards"},
      {"cloud-card", text, "NAME", "the card that it rents (the fastest with a price)", "Study", "cards"},
      {"power-rate", number, "USD", "the price of a kWh at home (0)", "Study", "cards"},
      {"no-verify", toggle, "", "do not prove the answer by training", "Study", "oom"},
      {"probe", toggle, "", "find a GPU's ceiling by real allocation", "Study", "oom"},

      {"may-change", text, "FLAG[,FLAG]", "the flags that an answer may set", "Keys of an exercise's file", "exercise"},
      {"goal-idle", number, "PERCENT", "the devices must be idle for less of a step than this", "Keys of an exercise's file", "exercise"},
      {"goal-speed", number, "RATE", "the least images/s", "Keys of an exercise's file", "exercise"},

      // Their help is with their commands, in commands.cpp.
      {"quick", toggle, "", "", "Study", "claims"},
      {"images", number, "N", "", "Study", "eval"},
      {"judge", path, "DIR", "", "Study", "eval"},
      {"calibrate", path, "NAME", "", "Training", "eval"},
      {"best", toggle, "", "", "Training", "eval"},
      {"classes", path, "FILE", "", "Training", "eval"},
      {"csv", path, "FILE.csv", "", "Output", "predict"},
      {"top", number, "K", "", "Output", "predict"},
      {"features", path, "FILE.npy", "", "Output", "predict"},
      {"logits", path, "FILE.npy", "", "Output", "predict"},
      {"seeds", text, "0-63,100", "", "GANs", "generate"},
      {"truncation", number, "PSI", "", "GANs", "generate"},
  };
  // clang-format on
  return flags;
}

const Flag* find_flag(const std::string& name) {
  const auto found = std::ranges::find(all_flags(), name, &Flag::name);
  return found == all_flags().end() ? nullptr : &*found;
}

std::string suggest_flag(const std::string& word, const std::string& prefix, const std::vector<Flag>& among) {
  const auto distance = [&](const Flag& flag) {
    return flag.name.size() > 3 && word.starts_with(flag.name) ? 2
                                                               : edit_distance(word.substr(0, 40), flag.name);
  };
  const Flag& closest = *std::ranges::min_element(among, {}, distance);
  return distance(closest) > 2 || closest.name == word ? "" : " Did you mean " + prefix + closest.name + "?";
}

std::string suggest_flag(const std::string& word, const std::string& prefix) {
  std::vector<Flag> keys = all_flags();
  std::erase_if(keys, [](const Flag& flag) {
    return flag.name == "config" || std::ranges::none_of(all_commands(), [&](const Command& command) {
             return command.takes("config") && command.takes(flag.name);
           });
  });
  return suggest_flag(word, prefix, keys);
}

}  // namespace dpdemo
