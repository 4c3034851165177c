#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "cli/commands.h"
#include "cli/comparison.h"
#include "cli/estimating.h"
#include "cli/reports.h"
#include "cli/sizing.h"
#include "cli/timing.h"
#include "core/error.h"
#include "report/studies.h"

namespace dpdemo {
namespace {

using Cards = std::vector<CardSpec>;

bool of_micro_batch(const Setup& setup) { return setup.options.has("micro-batch"); }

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
  std::vector<Setup> layouts(const std::vector<std::string>& cards) const {
    const Options& options = base_.options;
    std::vector<std::string> modes{"data", "sharded", "model"};
    if (cards.size() == 1) modes = {"single"};
    if (cards.size() > 1 && options.text("mode", "single") != "single") modes = {options.text("mode")};
    std::vector<Setup> setups;
    for (const std::string& mode : modes) {
      if (mode != "model" && modes.size() > 1 && base_.request.layout.batch == 1) continue;
      Changes changes{{"card", fmt::format("{}", fmt::join(cards, ","))},
                      {"gpus", std::to_string(cards.size())},
                      {"mode", mode}};
      if (cards.front() != cards.back()) changes.emplace_back("shares", "auto");
      setups.push_back(base_.with(changes));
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
    offer.mode = setup.settings.mode;
    offer.link = system.link;
    for (const CardSpec& card : setup.settings.cards)
      offer.tflops += peak_tflops(card, setup.hardware.precision);
    if (!chosen) {
      offer.reason = "it does not fit, even one image at a time";
      return offer;
    }
    if (!offer.fits) offer.smaller_micro_batch = setup.request.layout.micro_batch;
    offer.largest = largest(setup.with({}));
    offer.images_per_second = estimate(make_plan(setup.request), system).images_per_second;
    return offer;
  }

  // The search takes most of the time, and many cards have the same memory.
  int64_t largest(const Setup& setup) {
    const std::string key =
        fmt::format("{} {} {} {}", fmt::join(setup.request.capacities, ","), setup.settings.mode,
                    name_of(setup.hardware.precision), setup.options.text("shares"));
    if (!largest_.contains(key))
      largest_[key] =
          Sizing(setup, of_micro_batch(setup) ? Sizing::Of::micro_batch : Sizing::Of::batch).largest();
    return largest_[key];
  }

  const Setup& base_;
  std::FILE* out_;
  std::map<std::string, int64_t> largest_;
};

// Each card alone and doubled. Cards that the user has named are also paired with each other.
std::vector<Cards> candidates(const Options& options) {
  const Cards known = known_cards(options);
  Cards cards = options.has("card") ? Cards{} : known;
  for (const Options& item : options.list("card")) {
    const CardSpec& card = find_card(item.text("card"), known);
    if (std::ranges::count(cards, card.name, &CardSpec::name) == 0) cards.push_back(card);
  }
  std::vector<Cards> sets;
  for (size_t first = 0; first < cards.size(); ++first) {
    sets.push_back({cards[first]});
    const size_t end = options.has("card") ? cards.size() : first + 1;
    for (size_t second = first; second < end; ++second) sets.push_back({cards[first], cards[second]});
  }
  return sets;
}

// The user's options for the first card alone. The table chooses the devices, so a config's are set aside.
Options workload_options(Options options, const CardSpec& card) {
  if (options.text("backend") == "cpu")
    options.reject("backend", "`dpdemo cards` estimates GPUs. Leave it out.");
  for (const char* name : {"devices", "cores", "memory", "shares", "stages", "share-gpu"})
    options.erase(name);
  return changed(std::move(options), {{"gpus", "1"}, {"card", card.name}});
}

std::optional<CloudRate> read_cloud_rate(const Options& options) {
  const std::optional<double> rate = options.number("cloud-rate", 0.001, 1e4);
  for (const char* name : {"cloud-card", "power-rate"}) {
    if (!rate && options.has(name)) options.reject(name, "this needs --cloud-rate too.");
  }
  if (!rate) return std::nullopt;
  return CloudRate{*rate, options.number("power-rate", 0, 100).value_or(0)};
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

Answer cards_command(const Options& options, std::FILE* out) {
  const std::vector<Cards> sets = candidates(options);
  // The newest card takes every precision that any of them does, so an error here is the flags' own.
  const Cards newest = std::ranges::max(sets, {}, [](const Cards& set) { return set[0].compute_capability; });
  const Setup base(workload_options(options, newest[0]), Purpose::study);
  CardsResult result{.workload = base.overview(plan_memory(base.request)),
                     .of_micro_batch = of_micro_batch(base),
                     .cloud = read_cloud_rate(options),
                     .error = estimate_error()};
  Shop shop(base, out);

  std::optional<double> rented_speed;
  if (result.cloud && options.has("cloud-card")) {
    const Offer rented = shop.offer_of({find_card(options.text("cloud-card"), known_cards(options))});
    if (!rented.images_per_second)
      options.reject("cloud-card", rented.reason + " (on the " + rented.cards[0] + "). Name another.");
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
  return {cards_text(result) + save_study(options, "cards", cards_page(result)), cards_json(result)};
}

}  // namespace dpdemo
