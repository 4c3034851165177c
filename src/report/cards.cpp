#include "report/cards.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/units.h"
#include "report/figures.h"
#include "report/json.h"

namespace dpdemo {
namespace {

std::optional<double> ratio(const std::optional<double>& a, const std::optional<double>& b) {
  return a && b ? std::optional(*a / *b) : std::nullopt;
}

Row offer_row(const Offer& offer, bool with_cloud) {
  std::string fits = offer.fits ? "yes" : "no";
  if (offer.smaller_micro_batch > 0) fits = fmt::format("{} at a time", offer.smaller_micro_batch);
  if (offer.images_per_second && (offer.mode == "model" || offer.mode == "sharded"))
    fits += ", " + offer.mode + " mode";
  const auto dollars = [&](double usd) { return format_figure(usd) + (offer.users_price ? "*" : ""); };
  Row row{offer.name(),
          offer.precision,
          offer.precision.empty() ? "-" : fits,
          format_count(offer.largest),
          or_dash(offer.images_per_second, format_figure),
          or_dash(offer.usd, dollars),
          or_dash(offer.images_per_second_per_usd(), format_figure),
          or_dash(offer.images_per_second_per_watt(), format_figure),
          or_dash(offer.usd_per_gib(), format_figure),
          or_dash(offer.usd_per_tflops(), format_figure)};
  if (with_cloud) {
    const bool never = offer.usd && offer.images_per_second && !offer.break_even_hours;
    row.push_back(never ? "never" : or_dash(offer.break_even_hours, format_figure));
  }
  return row;
}

std::string cloud_text(const std::optional<CloudRate>& cloud) {
  if (!cloud)
    return "Add --cloud-rate USD, the price of a rented card for an hour, for the hours to break even.";
  return fmt::format(
      "Hours of use to break even against ${} an hour for {}, with {}.", cloud->usd_per_hour,
      cloud->card.empty() ? "each card of the same kind" : "one " + cloud->card,
      cloud->usd_per_kwh > 0 ? fmt::format("power at ${} a kWh", cloud->usd_per_kwh) : "free power");
}

// A chart of the offers that have the figure, with the best first.
void add_ranking(Document& document, const CardsResult& result, chart::Figure figure, const chart::Axis& axis,
                 const std::function<std::optional<double>(const Offer&)>& measure) {
  chart::Bars bars{axis, {"one card", "a pair"}};
  for (const Offer& offer : result.offers) {
    const std::optional<double> value = measure(offer);
    const bool pair = offer.cards.size() > 1;
    if (value) bars.bars.push_back({offer.name(), {pair ? 0 : *value, pair ? *value : 0}});
  }
  if (bars.bars.empty()) return;
  std::ranges::stable_sort(bars.bars, std::greater(),
                           [](const chart::Bar& bar) { return bar.values[0] + bar.values[1]; });
  figure.chart = std::move(bars);
  document.figure(std::move(figure));
}

Json offer_json(const Offer& offer, bool of_micro_batch) {
  return {{"cards", offer.cards},
          {"precision", text_or_null(offer.precision)},
          {"mode", text_or_null(offer.mode)},
          {"link", text_or_null(offer.link)},
          {"fits", offer.fits},
          {"fitting_micro_batch", when(offer.smaller_micro_batch > 0, offer.smaller_micro_batch)},
          {"max_batch", when(!of_micro_batch, offer.largest)},
          {"max_micro_batch", when(of_micro_batch, offer.largest)},
          {"images_per_second", or_null(offer.images_per_second)},
          {"reason", text_or_null(offer.reason)},
          {"memory_gib", offer.memory_gib},
          {"watts", offer.watts},
          {"usd", or_null(offer.usd)},
          {"images_per_second_per_usd", or_null(offer.images_per_second_per_usd())},
          {"images_per_second_per_watt", or_null(offer.images_per_second_per_watt())},
          {"usd_per_gib", or_null(offer.usd_per_gib())},
          {"usd_per_tflops", or_null(offer.usd_per_tflops())},
          {"break_even_hours", or_null(offer.break_even_hours)}};
}

}  // namespace

std::string Offer::name() const {
  const bool twins = cards.size() == 2 && cards[0] == cards[1];
  return twins ? "2 x " + cards[0] : fmt::format("{}", fmt::join(cards, " + "));
}

std::optional<double> Offer::images_per_second_per_usd() const { return ratio(images_per_second, usd); }
std::optional<double> Offer::images_per_second_per_watt() const { return ratio(images_per_second, watts); }
std::optional<double> Offer::usd_per_gib() const { return ratio(usd, memory_gib); }
std::optional<double> Offer::usd_per_tflops() const { return tflops > 0 ? ratio(usd, tflops) : std::nullopt; }

Document describe(const CardsResult& result) {
  const Overview& workload = result.workload;
  const std::string size = result.of_micro_batch ? "micro-batch" : "batch";
  Document document{fmt::format("Cards for {} on {}", workload.model, workload.data)};
  document.note(fmt::format("{}, batch {}. Sizes are planned, and speeds estimated.", workload_text(workload),
                            format_count(workload.batch)));
  add_ranking(document, result, {"speed", "Speed", "estimated"}, speed_axis, &Offer::images_per_second);
  add_ranking(document, result, {"value", "Speed for the price", "estimated, at launch prices or your own"},
              {"value", "images/s per $"}, &Offer::images_per_second_per_usd);
  add_ranking(document, result, {"ceilings", "The largest " + size + " that fits", "planned"},
              {.quantity = size, .unit = "images", .whole = true}, [](const Offer& offer) {
                return offer.largest > 0 ? std::optional(static_cast<double>(offer.largest)) : std::nullopt;
              });
  add_ranking(document, result, {"power", "Speed for the power", "estimated, at the cards' rated power"},
              {"efficiency", "images/s per watt"}, &Offer::images_per_second_per_watt);

  std::vector<Row> rows{
      {"", "", "", "largest", "", "", "images/s", "images/s", "$ per", "$ per"},
      {"card", "precision", "fits", size, "images/s", "$", "per $", "per watt", "GiB", "TFLOP/s"}};
  if (result.cloud) {
    rows[0].emplace_back("hours to");
    rows[1].emplace_back("break even");
  }
  std::vector<std::string> reasons;
  for (const Offer& offer : result.offers) {
    rows.push_back(offer_row(offer, result.cloud.has_value()));
    if (offer.precision.empty() && std::ranges::count(reasons, offer.reason) == 0)
      reasons.push_back(offer.reason);
  }
  document.table(std::move(rows), "lllr", 2);
  for (const std::string& reason : reasons) document.note(reason);
  document.note(
      "\"N at a time\" fits only with --micro-batch N. Pairs are in data mode unless another is named.");
  document.note("Prices are for the cards alone: at launch, or your own (*) from --cards-file.");
  document.note(cloud_text(result.cloud));
  document.note(caveat_text(result.error));
  return document;
}

std::string cards_json(const CardsResult& result) {
  Json json{{"schema", json_schema},
            {"basis", "estimated"},
            {"calibration", calibration_note(result.error)},
            {"model", result.workload.model},
            {"data", result.workload.data},
            {"batch", result.workload.batch},
            {"cloud_rate", result.cloud ? Json(result.cloud->usd_per_hour) : Json()},
            {"cards", Json::array()},
            {"pairs", Json::array()}};
  for (const Offer& offer : result.offers)
    json[offer.cards.size() == 1 ? "cards" : "pairs"].push_back(offer_json(offer, result.of_micro_batch));
  return dump(json);
}

}  // namespace dpdemo
