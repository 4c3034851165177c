// Where memory ends, and what moves that end.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/units.h"
#include "lab/claims/definitions.h"
#include "lab/claims/materials.h"

namespace dpdemo::claims {
namespace {

constexpr double out_of_memory = static_cast<int>(Failure::memory);

// At this width the wide network has 2.4 billion parameters, whose state is too much for a card of 24 GiB.
constexpr int huge_width = 22'000;

// One that these devices can train, and whose state outweighs what else their processes hold.
std::string wide_network_for(const Devices& devices, const Lab& lab) {
  return write_wide_network(lab.folder(), devices.gpu ? 3000 : 800);
}

double record_need(Lab& lab, const std::string& key, const std::string& label, const Reply& plan) {
  return lab.record(key, label, Unit::bytes, Basis::planned, plan.of_fullest_device("/planned_bytes"));
}

void record_capacity(Lab& lab, const Reply& plan) {
  lab.record("capacity", fmt::format("what a plan may use of one {}", plan.text("/devices/0/name")),
             Unit::bytes, Basis::planned, plan.number("/devices/0/capacity_bytes"));
}

void record_peak(Lab& lab, const std::string& key, const std::string& label, const Reply& run) {
  lab.record(key, label, Unit::bytes, Basis::measured, run.of_fullest_device("/measured_peak_bytes"));
}

RunConfig huge_network(const Lab& lab) {
  return on_usual_card({}, write_wide_network(lab.folder(), huge_width));
}

// ---- b ----

void add_cards_in_data_mode(Lab& lab) {
  const RunConfig huge = huge_network(lab);
  const Reply one = lab.run(planning(huge));
  record_capacity(lab, one);
  record_need(lab, "need_on_1",
              fmt::format("a network of {} parameters, on one card",
                          format_count(std::llround(one.number("/parameters")))),
              one);
  record_need(lab, "need_on_8", "on each of eight, with the same batch",
              lab.run(planning(in_mode(huge, Mode::data, 8))));

  const Devices& devices = lab.equipment().several;
  const RunConfig narrower =
      with(devices.run(wide_network_for(devices, lab), "synthetic"), &RunConfig::steps, 2);
  record_peak(lab, "peak_on_1", "a narrower one on 1 x " + devices.name, lab.run(training(narrower)));
  record_peak(lab, "peak_on_2", "on each of two, with the same batch",
              lab.run(training(in_mode(narrower, Mode::data, 2))));

  Comparison counts(on_usual_card());
  counts.vary("gpus", std::vector{1, 2}, [](RunConfig& config, int gpus) { config.gpus = gpus; });
  const Reply ceilings = lab.run(ceiling_search(counts, Proof::training));
  lab.record("batch_on_1", "the largest batch of resnet50 on one RTX 3090", Unit::count, Basis::planned,
             ceilings.number("/comparison/0/max_batch"));
  lab.record("batch_on_2", "on two", Unit::count, Basis::planned, ceilings.number("/comparison/1/max_batch"));
  lab.note(
      "Every card holds all the weights. The activations are divided, so the largest batch does add up.");
}

// ---- c ----

void approach_the_ceiling(Lab& lab) {
  const Devices& device = lab.equipment().best;
  // A cap keeps the runs short. It also keeps the ceiling still, where the free memory would move it.
  const int64_t wanted = (device.gpu ? 3 * GiB : 56 * MiB) * (lab.quick() ? 1 : 3);
  const int64_t cap = std::min(wanted, device.capacity_bytes * 9 / 10) / MiB;
  const auto capped = [&](std::optional<int64_t> batch) {
    return with(device.run(batch), &RunConfig::memory, {cap * MiB});
  };
  const Reply ceiling = lab.run(ceiling_search(Comparison(capped({})), Proof::none));
  const auto largest = static_cast<int>(
      lab.record("largest_batch", fmt::format("of {} in {}MiB, on {}", device.model(), cap, device.name),
                 Unit::count, Basis::planned, ceiling.number("/max_batch")));

  const std::vector<Reply> runs = lab.race_trainings({capped(largest / 2), capped(largest)});
  lab.record_speed("half_way", "at half that batch", Basis::measured, runs[0]);
  lab.record_speed("at_the_ceiling", "at that batch", Basis::measured, runs[1]);
  lab.record("exit_code_above", "with one image more; 3 is out of memory", Unit::count, Basis::measured,
             lab.exit_code_of(training(with(capped(largest + 1), &RunConfig::steps, 1))));
  lab.note("This ceiling is the plan's. On a GPU, `dpdemo oom --probe` finds the hardware's by allocating.");
}

// ---- d ----

void shrink_the_work(Lab& lab) {
  const auto plan = [&](const char* model, int batch, int side) {
    return lab.run(planning(with(on_usual_card(batch, model), &RunConfig::resolution, side)));
  };
  record_need(lab, "need", "resnet50 with 128 images of 224 pixels, on an RTX 3090",
              plan("resnet50", 128, 224));
  record_need(lab, "smaller_batch", "with 64 images", plan("resnet50", 64, 224));
  record_need(lab, "smaller_network", "resnet18 in its place", plan("resnet18", 128, 224));
  record_need(lab, "smaller_images", "at 112 pixels", plan("resnet50", 128, 112));

  const Devices& device = lab.equipment().best;
  const auto step = [&](int batch) {
    return lab.run(training(with(device.run(batch), &RunConfig::steps, 1)));
  };
  record_peak(lab, "peak",
              fmt::format("{} with {} images, on {}", device.model(), device.batch(), device.name),
              step(device.batch()));
  record_peak(lab, "smaller_peak", "with a quarter as many", step(device.batch() / 4));

  const Reply gan = lab.run(planning(published_stylegan2("rtx3080")));
  record_need(lab, "stylegan2_need", "config-f at 1024, with its published settings", gan);
  record_capacity(lab, gan);
  lab.note(
      "The claim comes from the 13.3 GB that NVlabs published for TensorFlow. These figures are dpdemo's "
      "own.");
}

// ---- e ----

// The most that a device may have, if it is to lack a quarter of the network's state.
int64_t too_little_for(const Reply& plan) {
  double state = 0;
  for (const char* kind : {"weights", "gradients", "optimizer"})
    state += plan.number(fmt::format("/devices/0/bytes/{}", kind));
  return std::llround(plan.number("/devices/0/planned_bytes") - state / 4) / MiB;
}

void divide_the_network(Lab& lab) {
  const RunConfig huge = huge_network(lab);
  const Reply one = lab.run(planning(with(huge, &RunConfig::batch, 1)));
  record_capacity(lab, one);
  record_need(lab, "need_alone",
              fmt::format("a network of {} parameters, for one image on one card",
                          format_count(std::llround(one.number("/parameters")))),
              one);
  record_need(lab, "need_divided", "for 64 images, on the fuller of two in model mode",
              lab.run(planning(in_mode(huge, Mode::model, 2))));

  const Devices& devices = lab.equipment().several;
  RunConfig alone = devices.run(wide_network_for(devices, lab), "shapes", 1);
  const int64_t cap = too_little_for(lab.run(planning(alone)));
  alone.memory = {cap * MiB};
  alone.steps = 1;
  lab.record("exit_code_alone",
             fmt::format("a narrower one in {} MiB, on 1 x {}; 3 is out of memory", cap, devices.name),
             Unit::count, Basis::measured, lab.exit_code_of(training(alone)));
  RunConfig divided = in_mode(alone, Mode::model, 2);
  divided.batch.reset();
  divided.micro_batch = 32;
  divided.steps = lab.quick() ? 40 : 300;
  const Reply run = lab.run(training(divided));
  lab.record("accuracy", "on shapes, after training on two; chance is 10%", Unit::share, Basis::measured,
             run.number("/accuracy"));
}

}  // namespace

Claim memory_does_not_add_up() {
  return {"b",
          "Memory does not add up across cards in data mode.",
          add_cards_in_data_mode,
          {{"Each of eight cards needs nearly what one does.", "need_on_8", "need_on_1", Relation::at_least,
            a_tenth_less},
           {"A network too large for one card fits on none of the eight.", "need_on_8", "capacity",
            Relation::above, 1},
           {"Each of two devices here holds nearly what one does.", "peak_on_2", "peak_on_1",
            Relation::at_least, a_tenth_less}}};
}

Claim ceiling_is_an_error() {
  // Paging or swapping would cost several times over, so this bound can leave room for noise and for caches.
  return {"c",
          "The ceiling is an error, not a slowdown.",
          approach_the_ceiling,
          {{"Up to the ceiling, the speed does not collapse.", "at_the_ceiling", "half_way",
            Relation::at_least, 0.7},
           {"Above the ceiling, the run stops as out of memory.", "exit_code_above", "", Relation::exactly,
            out_of_memory}}};
}

Claim smaller_needs_less() {
  return {
      "d",
      "A smaller batch, network or resolution lowers the need; StyleGAN2 config-f at 1024 needs more than a "
      "10 GB card.",
      shrink_the_work,
      {{"A smaller batch needs less.", "smaller_batch", "need", Relation::at_most, a_tenth_less},
       {"A smaller network needs less.", "smaller_network", "need", Relation::at_most, a_tenth_less},
       {"A lower resolution needs less.", "smaller_images", "need", Relation::at_most, a_tenth_less},
       {"A smaller batch lowers the peak here.", "smaller_peak", "peak", Relation::at_most, a_tenth_less},
       {"StyleGAN2 config-f at 1024 does not fit a 10 GB card.", "stylegan2_need", "capacity",
        Relation::above, 1}}};
}

Claim model_mode_fits_more() {
  return {"e",
          "Model parallelism trains a network that fits on no single card.",
          divide_the_network,
          {{"One card cannot hold the network.", "need_alone", "capacity", Relation::above, 1},
           {"Two cards hold it in model mode.", "need_divided", "capacity", Relation::at_most, 1},
           {"One device here runs out of memory.", "exit_code_alone", "", Relation::exactly, out_of_memory},
           {"Two devices here train it to twice the accuracy of chance.", "accuracy", "", Relation::at_least,
            0.2}}};
}

}  // namespace dpdemo::claims
