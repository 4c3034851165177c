#include "report/estimates.h"
#include "report/json_parts.h"
#include "report/studies.h"

namespace dpdemo {
namespace {

Json runs_json(const std::vector<PublishedFit::Run>& runs) {
  Json json = Json::array();
  for (const PublishedFit::Run& run : runs) {
    json.push_back({{"model", run.model},
                    {"card", run.card},
                    {"precision", run.precision},
                    {"gpus", run.gpus},
                    {"link", run.link},
                    {"published_images_per_second", run.published},
                    {"images_per_second", run.estimated},
                    {"published_speedup", run.published_speedup},
                    {"speedup", run.estimated_speedup}});
  }
  return json;
}

Json text_or_null(const std::string& reason) { return reason.empty() ? Json() : Json(reason); }

Json point_json(const ScalePoint& point, const ScaleSeries& series) {
  const char* basis = !point.images_per_second ? "planned" : (series.estimated ? "estimated" : "measured");
  Json json =
      point.overview ? overview_json(*point.overview, basis) : Json{{"basis", basis}, {"gpus", point.gpus}};
  json["flags"] = series.flags;
  json["fixed"] = series.per_device_batch ? "device_batch" : "batch";
  json["reason"] = text_or_null(point.reason);
  json["link"] = text_or_null(point.link);
  json["images_per_second"] = or_null(point.images_per_second);
  json["repeats"] = point.repeats;
  json["spread"] = or_null(point.spread());
  json["speedup"] = or_null(point.speedup);
  json["efficiency"] = or_null(point.efficiency());
  if (!series.estimated) json["estimated_speedup"] = or_null(point.estimated_speedup);
  for (size_t rank = 0; rank < point.measured_peak_bytes.size(); ++rank)
    json["devices"][rank]["measured_peak_bytes"] = point.measured_peak_bytes[rank];
  json["largest_loss"] = point.losses ? Json(largest_loss(*point.losses).key) : Json();
  json["losses"] = Json();
  for (const NamedLoss& loss : named_losses()) {
    if (point.losses) json["losses"][loss.key] = *point.losses.*loss.share;
  }
  return json;
}

Json offer_json(const Offer& offer, bool of_micro_batch) {
  return {{"cards", offer.cards},
          {"precision", text_or_null(offer.precision)},
          {"mode", text_or_null(offer.mode)},
          {"link", text_or_null(offer.link)},
          {"fits", offer.fits},
          {"fitting_micro_batch", offer.smaller_micro_batch > 0 ? Json(offer.smaller_micro_batch) : Json()},
          {"max_batch", of_micro_batch ? Json() : Json(offer.largest)},
          {"max_micro_batch", of_micro_batch ? Json(offer.largest) : Json()},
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

std::string scale_json(const ScaleResult& result) {
  Json json{{"schema", json_schema}, {"basis", result.estimated() ? "estimated" : "measured"}};
  if (result.estimated()) json["calibration"] = calibration_note(result.error);
  for (const ScaleSeries& series : result.series) {
    for (const ScalePoint& point : series.points) json["rows"].push_back(point_json(point, series));
  }
  return dump(json);
}

void read_summary(const std::string& json, SweepRun& run) {
  const Json summary = Json::parse(json);
  const auto figure = [&](const char* key) {
    return summary.at(key).is_number() ? std::optional(summary.at(key).get<double>()) : std::nullopt;
  };
  run.loss = figure("loss");
  run.accuracy = figure("accuracy");
  run.images_per_second = figure("images_per_second");
}

std::string sweep_json(const SweepResult& result) {
  const SweepRun* best = result.most_accurate();
  Json json{{"schema", json_schema},
            {"basis", "measured"},
            {"gpus", result.devices.size()},
            {"seconds", or_null(result.seconds)},
            {"most_accurate", best != nullptr ? Json(best->flags) : Json()},
            {"out", result.folder}};
  for (const SweepRun& run : result.runs) {
    json["runs"].push_back({{"flags", run.flags},
                            {"device", run.device},
                            {"device_name", result.devices[run.device]},
                            {"exit_code", run.exit_code},
                            {"error", text_or_null(run.error)},
                            {"loss", or_null(run.loss)},
                            {"accuracy", or_null(run.accuracy)},
                            {"images_per_second", or_null(run.images_per_second)},
                            {"seconds", or_null(run.seconds)},
                            {"out", run.folder}});
  }
  return dump(json);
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

std::string calibration_json(const PublishedFit& calibration) {
  Json json{{"schema", json_schema}, {"basis", "estimated"}};
  for (const PublishedFit::Constant& constant : calibration.constants)
    json["constants"][constant.name] = {{"fitted", constant.fitted}, {"built_in", constant.built_in}};
  json["left_out"] = runs_json(calibration.left_out);
  json["other_models"] = runs_json(calibration.other_models);
  return dump(json);
}

}  // namespace dpdemo
