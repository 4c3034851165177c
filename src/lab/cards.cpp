#include <algorithm>
#include <map>
#include <tuple>

#include "core/error.h"
#include "core/text.h"
#include "lab/config_text.h"
#include "lab/estimating.h"
#include "lab/reports.h"
#include "lab/sizing.h"
#include "lab/studies.h"
#include "lab/timing.h"

namespace dpdemo {
namespace {

using Cards = std::vector<CardSpec>;

// Answers for one set of cards after another.
class Shop {
 public:
  Shop(const Setup& base, std::FILE* out) : base_(base), out_(out) {}

  Offer offer_of(const Cards& cards) {
    Offer offer{.usd = 0};
    for (const CardSpec& card : cards) {
      offer.cards.push_back(card.name);
      offer.memory_gib += card.nominal_gib;
      offer.watts += card.watts;
      offer.usd = offer.usd && card.price_usd ? std::optional(*offer.usd + *card.price_usd) : std::nullopt;
      offer.users_price = offer.users_price || card.users_price;
    }
    try {
      return tried(offer);
    } catch (const Error& error) {
      if (error.kind() != Failure::input) throw;
      offer.reason = error.what();  // such as a precision or a link that these cards lack
      return offer;
    }
  }

 private:
  using Question = std::tuple<std::vector<int64_t>, Mode, Precision, std::vector<double>>;

  std::vector<Setup> layouts(const std::vector<std::string>& cards) const {
    RunConfig config = base_.config;
    std::vector<Mode> modes{Mode::data, Mode::sharded, Mode::model};
    if (config.mode.value_or(Mode::single) != Mode::single) modes = {*config.mode};
    if (cards.size() == 1) modes = {Mode::single};
    config.cards = cards;
    config.gpus = static_cast<int>(cards.size());
    config.shares.automatic = cards.front() != cards.back();
    std::vector<Setup> setups;
    for (const Mode mode : modes) {
      if (mode != Mode::model && modes.size() > 1 && base_.request.layout.batch == 1) continue;
      config.mode = mode;
      setups.push_back(base_.with(config));
    }
    return setups;
  }

  // Takes the first layout that fits. Data mode with smaller micro-batches comes before the other modes that
  // need them too.
  Offer tried(Offer offer) {
    std::vector<Setup> setups = layouts(offer.cards);
    std::optional<Setup> chosen;
    for (Setup& setup : setups) {
      setup = with_shares(setup, out_);
      offer.fits = rough_fullness(setup.request) <= 1;
      if (!offer.fits) continue;
      chosen = setup;
      break;
    }
    for (size_t index = 0; index < setups.size() && !chosen; ++index) chosen = accumulating(setups[index]);

    const Setup& setup = chosen ? *chosen : setups[0];
    const System system = listed_system(setup);
    offer.precision = name_of(setup.hardware.precision);
    offer.mode = name_of(mode_of(setup.config));
    offer.link = system.link;
    for (const DeviceChoice& device : setup.hardware.devices)
      offer.tflops += peak_tflops(device.listed.value(), setup.hardware.precision);
    if (!chosen) {
      offer.reason = "it does not fit, even one image at a time";
      return offer;
    }
    if (!offer.fits) offer.smaller_micro_batch = setup.request.layout.micro_batch;
    offer.largest = largest(setup.with(setup.config));
    offer.images_per_second = estimate(outline_plan(setup.request), system).images_per_second;
    return offer;
  }

  // The search takes most of the time, and many cards have the same memory.
  int64_t largest(const Setup& setup) {
    const Question question{setup.request.capacities, mode_of(setup.config), setup.hardware.precision,
                            setup.request.layout.shares};
    if (!largest_.contains(question)) {
      largest_[question] =
          Sizing(setup, setup.config.micro_batch ? Sizing::Of::micro_batch : Sizing::Of::batch).largest();
    }
    return largest_[question];
  }

  const Setup& base_;
  std::FILE* out_;
  std::map<Question, int64_t> largest_;
};

// Each card alone and doubled. Cards that the user has named are also paired with each other.
std::vector<Cards> candidates(const RunConfig& config) {
  const Cards known = known_cards(config);
  Cards cards = config.cards.empty() ? known : Cards{};
  for (const std::string& name : config.cards) {
    const CardSpec& card = find_card(name, known);
    if (std::ranges::count(cards, card.name, &CardSpec::name) == 0) cards.push_back(card);
  }
  std::vector<Cards> sets;
  for (size_t first = 0; first < cards.size(); ++first) {
    sets.push_back({cards[first]});
    const size_t end = config.cards.empty() ? first + 1 : cards.size();
    for (size_t second = first; second < end; ++second) sets.push_back({cards[first], cards[second]});
  }
  return sets;
}

// The workload on one card. The table chooses the devices, so those of the configuration are set aside.
RunConfig on_one_card(RunConfig config, const CardSpec& card) {
  if (config.backend == Backend::cpu)
    fail(Failure::input, "--backend: `dpdemo cards` estimates GPUs. Leave it out.");
  config.gpus = 1;
  config.cards = {card.name};
  config.devices.clear();
  config.share_gpu = false;
  config.cores.clear();
  config.memory.clear();
  config.shares = {};
  config.stages.reset();
  return config;
}

CardSpec rented_card(const std::string& name, const RunConfig& config) {
  const Cards known = known_cards(config);
  try {
    return find_card(name, known);
  } catch (const Error& error) {
    throw Error(error.kind(), replace_all(error.what(), "--card:", "--cloud-card:"));
  }
}

// An hour at home saves the rent for the same images, less the power.
std::optional<double> break_even_hours(const Offer& offer, const CloudRate& cloud,
                                       std::optional<double> rented_speed) {
  if (!offer.usd || !offer.images_per_second) return std::nullopt;
  const double rented_hours =
      rented_speed ? *offer.images_per_second / *rented_speed : static_cast<double>(offer.cards.size());
  const double saving = rented_hours * cloud.usd_per_hour - offer.watts / 1000 * cloud.usd_per_kwh;
  return saving > 0 ? std::optional(*offer.usd / saving) : std::nullopt;
}

}  // namespace

Reported<CardsResult> compare_cards(const RunConfig& config, const std::optional<CloudRate>& cloud,
                                    std::FILE* out) {
  const std::vector<Cards> sets = candidates(config);
  // The newest card takes every precision that any of them does, so an error here is the configuration's own.
  const Cards newest = std::ranges::max(sets, {}, [](const Cards& set) { return set[0].compute_capability; });
  const Setup base(on_one_card(config, newest[0]), Purpose::study);
  CardsResult result{.workload = base.overview(plan_memory(base.request)),
                     .of_micro_batch = config.micro_batch.has_value(),
                     .cloud = cloud,
                     .error = estimate_error()};
  Shop shop(base, out);

  std::optional<double> rented_speed;
  if (cloud && !cloud->card.empty()) {
    const Offer rented = shop.offer_of({rented_card(cloud->card, config)});
    if (!rented.images_per_second)
      fail(Failure::input, "--cloud-card: {} (on the {}). Name another.", rented.reason, rented.cards[0]);
    rented_speed = rented.images_per_second;
    result.cloud->card = rented.cards[0];
  }
  for (const Cards& cards : sets) {
    Offer& offer = result.offers.emplace_back(shop.offer_of(cards));
    if (result.cloud) offer.break_even_hours = break_even_hours(offer, *result.cloud, rented_speed);
  }
  std::ranges::stable_sort(result.offers, {}, [](const Offer& offer) {
    return std::pair(offer.cards.size(), -offer.images_per_second.value_or(0));
  });
  return {result, save_study(config.out, "cards", describe(result))};
}

}  // namespace dpdemo
