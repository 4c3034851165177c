#include "report/studies.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/units.h"
#include "report/estimates.h"
#include "report/table.h"
#include "report/text.h"

namespace dpdemo {
namespace {

template <class Format>
std::string or_dash(const std::optional<double>& value, Format format) {
  return value ? format(*value) : "-";
}

std::string times(double speedup) { return fmt::format("{:.2f}x", speedup); }

std::optional<double> ratio(const std::optional<double>& a, const std::optional<double>& b) {
  return a && b ? std::optional(*a / *b) : std::nullopt;
}

std::string workload_text(const Overview& overview) {
  return fmt::format("{} on {} ({})", overview.model, overview.data, overview.image_shape);
}

// The estimate has no spread, no measured peak, and no second estimate beside it.
Row point_row(const ScalePoint& point, bool estimated) {
  Row row{std::to_string(point.gpus)};
  if (!point.overview) return row;
  const std::vector<DeviceSummary>& devices = point.overview->devices;
  const auto most = [&](int64_t DeviceSummary::*field) {
    return std::ranges::max(devices, {}, field).*field;
  };
  row.insert(row.end(), {format_count(point.overview->batch), format_count(most(&DeviceSummary::micro_batch)),
                         or_dash(point.images_per_second, format_figure)});
  if (!estimated) row.push_back(or_dash(point.spread(), percent));
  row.push_back(or_dash(point.speedup, times));
  if (!estimated) row.push_back(or_dash(point.estimated_speedup, times));
  row.insert(row.end(),
             {or_dash(point.efficiency(), percent), format_bytes(most(&DeviceSummary::planned_bytes))});
  if (!point.measured_peak_bytes.empty())
    row.push_back(format_bytes(std::ranges::max(point.measured_peak_bytes)));
  return row;
}

std::string verdict_text(const ScalePoint& point, bool estimated) {
  const std::string count = fmt::format("{} device{}", point.gpus, point.gpus > 1 ? "s" : "");
  if (!point.reason.empty())
    return fmt::format("  {}: not {}: {}\n", count, estimated ? "estimated" : "run", point.reason);
  if (!point.losses) return "";
  const NamedLoss& loss = largest_loss(*point.losses);
  const double share = *point.losses.*loss.share;
  const bool slower = point.speedup && *point.speedup < 1;
  const std::string text =
      fmt::format("  {} ({}){} The largest loss is {}: {} of their time.\n", count, point.link,
                  slower ? " are slower than one." : ".", loss.name, percent(share));
  return share < 0.1 ? text : text + fmt::format("    {}\n", loss.remedy);
}

std::string series_text(const ScaleSeries& series) {
  std::string text = series.flags.empty() ? "" : series.flags + "\n";
  const auto planned = std::find_if(series.points.rbegin(), series.points.rend(),
                                    [](const ScalePoint& point) { return point.overview.has_value(); });
  if (planned != series.points.rend()) {
    const Overview& overview = *planned->overview;
    text += fmt::format("{} in {}, on up to {}, with a fixed {} ({})\n", workload_text(overview),
                        overview.precision, devices_text(overview),
                        series.per_device_batch ? "batch per device" : "total batch",
                        series.estimated ? "estimated" : "measured");
    std::vector<Row> rows{
        series.estimated
            ? Row{"devices", "batch", "micro-batch", "images/s", "speedup", "efficiency", "planned memory"}
            : Row{"devices", "batch", "micro-batch", "images/s", "spread", "speedup", "estimated",
                  "efficiency", "planned memory", "measured peak"}};
    for (const ScalePoint& point : series.points) rows.push_back(point_row(point, series.estimated));
    text += format_table(rows, "r");
  }
  for (const ScalePoint& point : series.points) text += verdict_text(point, series.estimated);
  return text + "\n";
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
    return "Add --cloud-rate USD, the price of a rented card for an hour, for the hours to break even.\n";
  return fmt::format(
      "Hours of use to break even against ${} an hour for {}, with {}.\n", cloud->usd_per_hour,
      cloud->card.empty() ? "each card of the same kind" : "one " + cloud->card,
      cloud->usd_per_kwh > 0 ? fmt::format("power at ${} a kWh", cloud->usd_per_kwh) : "free power");
}

}  // namespace

const std::vector<NamedLoss>& named_losses() {
  static const std::vector<NamedLoss> losses{
      {"link", &Losses::link, "the link",
       "A faster link would help, and in data mode so would a larger batch."},
      {"bubbles", &Losses::bubbles, "the pipeline's bubbles",
       "More micro-batches shrink them: raise --batch, or lower --micro-batch. Data mode has none."},
      {"uneven", &Losses::uneven, "waiting for the slowest device",
       "Where devices or stages differ, --shares auto or another --split evens them out."},
      {"input", &Losses::input, "input",
       "The host does not keep up. Smaller files, or more cores, would help."},
      {"extra_work", &Losses::extra_work, "slower computing",
       "Each image takes longer than on the first device alone: batches are smaller, every copy repeats the "
       "update, or the devices are slower or share hardware. A larger batch helps."}};
  return losses;
}

const NamedLoss& largest_loss(const Losses& losses) {
  return *std::ranges::max_element(named_losses(), {},
                                   [&](const NamedLoss& loss) { return losses.*loss.share; });
}

std::optional<double> ScalePoint::spread() const {
  if (repeats.size() < 2) return std::nullopt;
  return ratio(std::ranges::max(repeats) - std::ranges::min(repeats), images_per_second);
}

bool ScaleResult::estimated() const { return std::ranges::any_of(series, &ScaleSeries::estimated); }

std::string scale_text(const ScaleResult& result) {
  std::string text = "\n";
  for (const ScaleSeries& series : result.series) text += series_text(series);
  text += "Memory is that of the fullest device.\n";
  if (!std::ranges::all_of(result.series, &ScaleSeries::estimated)) {
    text +=
        "Images/s is the median of the repeats, and the spread is their range over it. The estimated "
        "speedup\n"
        "comes from this machine's measured ceilings, and also divides the measured waiting among its "
        "causes.\n";
  }
  return text + (result.estimated() ? caveat_text(result.error) : "");
}

const SweepRun* SweepResult::most_accurate() const {
  const auto best = std::ranges::max_element(runs, {}, &SweepRun::accuracy);
  return best != runs.end() && best->accuracy ? &*best : nullptr;
}

std::string sweep_text(const SweepResult& result) {
  std::vector<Row> rows{{"run", "flags", "device", "accuracy", "loss", "images/s", "time"}};
  std::string errors;
  double one_by_one = 0;
  for (const SweepRun& run : result.runs) {
    const size_t number = rows.size();
    rows.push_back(
        {std::to_string(number), run.flags, std::to_string(run.device),
         or_dash(run.accuracy, [](double accuracy) { return fmt::format("{:.2f}%", 100 * accuracy); }),
         run.error.empty() ? or_dash(run.loss, [](double loss) { return fmt::format("{:.4f}", loss); })
                           : "failed",
         or_dash(run.images_per_second, format_figure), or_dash(run.seconds, format_duration)});
    if (!run.error.empty()) errors += fmt::format("Run {} failed: {}\n", number, run.error);
    one_by_one += run.seconds.value_or(0);
  }
  std::string text = fmt::format("\n{} runs on {} device(s) (measured)\n{}\n{}", result.runs.size(),
                                 result.devices.size(), format_table(rows, "rlr"), errors);
  if (const SweepRun* best = result.most_accurate())
    text += fmt::format("The most accurate: {}\n", best->flags);
  if (result.seconds) {
    text += fmt::format("The sweep took {}, and its runs add up to {}.\n", format_duration(*result.seconds),
                        format_duration(one_by_one));
  }
  return text + fmt::format("Saved in {}\n", result.folder);
}

std::string Offer::name() const {
  const bool twins = cards.size() == 2 && cards[0] == cards[1];
  return twins ? "2 x " + cards[0] : fmt::format("{}", fmt::join(cards, " + "));
}

std::optional<double> Offer::images_per_second_per_usd() const { return ratio(images_per_second, usd); }
std::optional<double> Offer::images_per_second_per_watt() const { return ratio(images_per_second, watts); }
std::optional<double> Offer::usd_per_gib() const { return ratio(usd, memory_gib); }
std::optional<double> Offer::usd_per_tflops() const { return tflops > 0 ? ratio(usd, tflops) : std::nullopt; }

std::string cards_text(const CardsResult& result) {
  std::vector<Row> rows{{"", "", "", "largest", "", "", "images/s", "images/s", "$ per", "$ per"},
                        {"card", "precision", "fits", result.of_micro_batch ? "micro-batch" : "batch",
                         "images/s", "$", "per $", "per watt", "GiB", "TFLOP/s"}};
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
  std::string text = fmt::format("{}, batch {}. Sizes are planned, and speeds estimated.\n\n{}\n",
                                 workload_text(result.workload), format_count(result.workload.batch),
                                 format_table(rows, "lllr"));
  for (const std::string& reason : reasons) text += reason + "\n";
  return text +
         "\"N at a time\" fits only with --micro-batch N. Pairs are in data mode unless another is named.\n"
         "Prices are for the cards alone: at launch, or your own (*) from --cards-file.\n" +
         cloud_text(result.cloud) + caveat_text(result.error);
}

}  // namespace dpdemo
