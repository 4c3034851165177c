#pragma once

#include <cstdio>
#include <map>
#include <string>
#include <vector>

#include "cli/options.h"

namespace dpdemo {

struct Answer {
  std::string text;
  std::string json;
  int exit_code = 0;
};

// Each command prints its progress to `out`, and returns its result.
Answer train_command(const Options& options, std::FILE* out);
Answer plan_command(const Options& options, std::FILE* out);
Answer scale_command(const Options& options, std::FILE* out);
Answer sweep_command(const Options& options, std::FILE* out);
Answer cards_command(const Options& options, std::FILE* out);
Answer claims_command(const Options& options, std::FILE* out);
Answer calibrate_command(const Options& options, std::FILE* out);
Answer oom_command(const Options& options, std::FILE* out);
Answer eval_command(const Options& options, std::FILE* out);
Answer predict_command(const Options& options, std::FILE* out);
Answer generate_command(const Options& options, std::FILE* out);
Answer bench_command(const Options& options, std::FILE* out);
Answer exercise_command(const Options& options, std::FILE* out);
Answer doctor_command(const Options& options, std::FILE* out);

struct Command {
  std::string name;
  std::string help;
  Answer (*run)(const Options& options, std::FILE* out);
  // For a command that does not take train's flags: those that it does take, each with its own help.
  std::map<std::string, std::string> own_flags;
  // The words that it takes beside flags, as help shows them. All are needed but a last one in brackets, and
  // "..." stands for more of the last.
  std::vector<std::string> operands;

  std::string usage() const {
    std::string text = name;
    for (const std::string& operand : operands) text += " " + operand;
    return text;
  }
};

// The flags of a command that uses a trained network, with `more` of its own.
inline std::map<std::string, std::string> inference_flags(std::map<std::string, std::string> more) {
  more.insert({{"backend", "auto takes CUDA where there is a GPU"},
               {"devices", "which card to use"},
               {"cores", "cores of the CPU to use (all)"},
               {"memory", "cap on the device's planned bytes"},
               {"workspace", "the libraries' scratch memory (256MiB on a GPU)"},
               {"timeout", "give up on a device that stalls this long (600)"},
               {"batch", "images at once (up to 256, by their size)"},
               {"precision", "auto is the fastest that the hardware has"},
               {"json", "one JSON object on standard output, the rest on standard error"}});
  return more;
}

inline std::map<std::string, std::string> classifier_flags(std::map<std::string, std::string> more) {
  more.insert({{"resolution", "resize a classifier's images to R x R (as in training)"},
               {"skip-bad", "count empty and damaged files, and go on without them"},
               {"precision", "auto is the fastest that the hardware has, short of int8 on the CPU"},
               {"calibrate", "the data that int8 takes its ranges from (the run's own)"}});
  return inference_flags(more);
}

inline const std::vector<Command>& all_commands() {
  static const std::vector<Command> commands{
      {"train", "train a network, and report its accuracy, speed and memory (the default)", train_command},
      {"plan", "show each device's memory, without allocating any; with --card, estimate its speed",
       plan_command},
      {"oom", "find the largest batch that fits", oom_command},
      {"scale", "measure the speedup on 1, 2, 4... devices; with --card, estimate it", scale_command},
      {"sweep", "train with each of several settings, one run on each device", sweep_command},
      {"cards", "compare cards and pairs of cards for a workload: fit, speed and price", cards_command},
      {"claims",
       "put what buying guides say about GPUs to the test: all of claims a to l, or those named",
       claims_command,
       {{"quick", "shorter experiments, for about a minute in all"},
        {"backend", "auto measures on the GPUs where there are any"},
        {"out", "the folder for the results (a new one under runs/)"},
        {"json", "one JSON object on standard output, the rest on standard error"}},
       {"[CLAIM]..."}},
      {"calibrate",
       "set the estimates against published runs, and fit their constants",
       calibrate_command,
       {{"save", "write the fitted constants, in the form of data/calibration.csv"},
        {"json", "one JSON object on standard output, the rest on standard error"}}},
      {"exercise", "check your answer to an exercise of the lessons", exercise_command},
      {"eval",
       "measure a classifier's accuracy, or a GAN's distance from real images",
       eval_command,
       classifier_flags(
           {{"data", "the images to measure on (the run's own)"},
            {"images", "use only so many (all; for a GAN, 10000)"},
            {"judge", "for a GAN: the run's folder of a classifier, in whose features it is measured"},
            {"truncation", "for a GAN: as in generate (1)"}}),
       {"DIR"}},
      {"predict",
       "name the classes of images or recordings",
       predict_command,
       classifier_flags({{"top", "classes to show for each file (3)"},
                         {"features", "write what the last layer reads, with a row for each file"},
                         {"logits", "write the last layer's results, with a row for each file"}}),
       {"DIR", "FILE..."}},
      {"generate",
       "draw a GAN's pictures",
       generate_command,
       inference_flags({{"seeds", "one picture for each (0-63, which are those of the training's grids)"},
                        {"truncation", "below 1, pictures get better and less varied (1)"},
                        {"out", "the folder for the pictures (generated, in the run's)"}}),
       {"DIR"}},
      {"bench",
       "measure the ceilings of the devices, or of the link between them",
       bench_command,
       {{"gpus", "number of devices (1, or 2 for the link)"},
        {"devices", "which cards to use"},
        {"share-gpu", "put several ranks on one card"},
        {"backend", "auto takes CUDA where there is a GPU"},
        {"cores", "cores per CPU device (an equal share)"},
        {"precision", "the only one to measure a device in (all that it has)"},
        {"link", "route between devices"},
        {"link-speed", "throttle the host link"},
        {"timeout", "give up on a device that stalls this long (600)"},
        {"json", "one JSON object on standard output, the rest on standard error"}},
       {"device|link"}},
      {"doctor",
       "check the devices and the links between them",
       doctor_command,
       {{"devices", "which cards to check (all)"},
        {"backend", "auto checks the GPUs where there are any"},
        {"timeout", "give up on each check after this long (120)"},
        {"json", "one JSON object on standard output, the rest on standard error"}}},
  };
  return commands;
}

}  // namespace dpdemo
