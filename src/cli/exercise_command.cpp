#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/config_file.h"
#include "cli/estimating.h"
#include "cli/timing.h"
#include "core/error.h"
#include "core/text.h"
#include "core/units.h"
#include "report/exercise.h"
#include "report/text.h"

// An exercise is a config file with goals, and a list of the flags that the student may change. Nothing is
// run or timed, so an answer gets the same verdict on every machine.
namespace dpdemo {
namespace {

void check_the_rules(const Options& options) {
  if (!options.has("config")) {
    fail(Failure::input, "which exercise? Name its file, as in --config configs/lessons/exercise-fit.toml.");
  }
  const Options task = read_config(options.text("config"));
  if (!task.has("may-change"))
    options.reject("config",
                   fmt::format("{} is no exercise, as it has no may-change.", options.text("config")));
  const std::vector<std::string> open = split(task.text("may-change"), ',');
  for (const std::string& name : open) {
    if (find_flag(name) == nullptr)
      task.reject("may-change", fmt::format("there is no flag '{}'.{}", name, suggest_flag(name, "")));
  }
  for (const auto& [name, entry] : options.entries()) {
    if (name == "config" || name == "json" || std::ranges::count(open, name) > 0) continue;
    if (!task.has(name) || task.text(name) != entry.text)
      options.reject(name, fmt::format("this exercise lets you change only --{}.", fmt::join(open, ", --")));
  }
}

Goal memory_goal(const Setup& setup, const Plan& plan) {
  const int rank = fullest_device(plan, setup.request.capacities);
  const DevicePlan& device = plan.devices[rank];
  const int64_t capacity = setup.request.capacities[rank];
  const int64_t activations = device.bytes[static_cast<size_t>(Use::activations)];
  const int64_t rest = device.planned_bytes() - activations;

  std::string hint;
  if (rest > capacity) {
    hint = fmt::format(
        "device {} needs {} before any activations, so no micro-batch is small enough.\n"
        "  Which of the weights, gradients and optimizer state must every device hold in full?",
        rank, format_bytes(rest));
  } else {
    hint = fmt::format(
        "device {} has room for {} of activations, and needs {}.\n  {}", rank, format_bytes(capacity - rest),
        format_bytes(activations),
        setup.request.layout.stages > 1
            ? "A stage holds a micro-batch from its forward pass until its backward pass. How many at once?"
            : "They grow with the images that it works on at once, and with the bytes of each value.");
  }
  return {.name = "memory",
          .wanted = "at most " + format_bytes(capacity),
          .found = fmt::format("{} on device {}", format_bytes(device.planned_bytes()), rank),
          .basis = "planned",
          .met = device.planned_bytes() <= capacity,
          .hint = hint};
}

// Of the step, as a mean over the devices.
double share_of(const Estimate& step, double DeviceEstimate::*seconds) {
  double sum = 0;
  for (const DeviceEstimate& device : step.devices) sum += device.*seconds;
  return sum / step.step_seconds / static_cast<double>(step.devices.size());
}

Goal idle_goal(const Estimate& step, double limit) {
  const double link = share_of(step, &DeviceEstimate::link_seconds);
  const double bubbles = share_of(step, &DeviceEstimate::bubble_seconds);
  return {.name = "idle share",
          .wanted = "below " + percent(limit),
          .found = percent(link + bubbles),
          .basis = "estimated",
          .met = link + bubbles < limit,
          .hint = fmt::format(
              "the devices wait {} of the step for messages, and {} for each other.\n  {}", percent(link),
              percent(bubbles),
              link > bubbles ? "What else could a stage work on while a message is on its way?"
                             : "Could a stage start another forward pass before its first backward pass?")};
}

Goal speed_goal(const Estimate& step, double least) {
  const double busy = share_of(step, &DeviceEstimate::compute_seconds);
  return {.name = "speed",
          .wanted = fmt::format("at least {} images/s", format_figure(least)),
          .found = format_figure(step.images_per_second) + " images/s",
          .basis = "estimated",
          .met = step.images_per_second >= least,
          .hint = fmt::format(
              "the devices compute for {} of the step.\n  {}", percent(busy),
              busy < 0.75 ? "In which layout would they wait less?"
                          : "32 bits, very small micro-batches and recomputing each make that work longer.")};
}

}  // namespace

Answer exercise_command(const Options& options, std::FILE* out) {
  check_the_rules(options);
  const std::optional<double> idle_percent = options.number("goal-idle", 0, 100);
  const std::optional<double> speed = options.number("goal-speed", 0, 1e9);
  const Setup setup = with_shares(Setup(options, Purpose::study), out);
  const Plan plan = make_plan(setup.request);

  ExerciseResult result{setup.overview(plan), {memory_goal(setup, plan)}};
  if (idle_percent || speed) {
    if (!on_listed_cards(setup))
      options.reject(speed ? "goal-speed" : "goal-idle",
                     "this goal is estimated, so the exercise must name a card.");
    const Estimate step = estimate(plan, listed_system(setup));
    if (idle_percent) result.goals.push_back(idle_goal(step, *idle_percent / 100));
    if (speed) result.goals.push_back(speed_goal(step, *speed));
  }
  return {exercise_text(result), exercise_json(result), result.passed() ? 0 : 1};
}

}  // namespace dpdemo
