#include "report/inference.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/units.h"
#include "report/json.h"

namespace dpdemo {
namespace {

// The most classes for a whole confusion matrix, in a table and in JSON.
constexpr int most_tabled_classes = 20;
constexpr int most_listed_classes = 1000;

double fraction(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

Document describe_inference(const char* title, const InferenceOverview& overview, std::vector<Row> facts) {
  facts.insert(
      facts.begin(),
      {{"model", fmt::format("{} from {}, in {}", overview.model, overview.folder, overview.precision)},
       {"device", overview.device}});
  if (overview.images_per_second)
    facts.push_back({"speed", format_figure(*overview.images_per_second) + " images/s (measured)"});
  Document document{title};
  document.facts(std::move(facts));
  for (const std::string& note : overview.notes) document.note(note);
  return document;
}

std::string answer_json(const InferenceOverview& overview, const Json& more) {
  Json json{{"schema", json_schema},           {"basis", "measured"},
            {"backend", overview.backend},     {"emulated", overview.emulated},
            {"device", overview.device},       {"model", overview.model},
            {"precision", overview.precision}, {"images_per_second", or_null(overview.images_per_second)}};
  json.update(more);
  json["notes"] = overview.notes;
  return dump(json);
}

// 0.7, and not the 0.699999988 that it is as a float.
double tidy(float value) { return std::stod(fmt::format("{}", value)); }

void add_matrix(Document& document, const AccuracyResult& result) {
  const auto classes = static_cast<int>(result.classes.size());
  std::vector<Row> rows{{""}};
  for (int actual = 0; actual < classes; ++actual) {
    const std::string number = std::to_string(actual);
    rows[0].push_back(number);
    Row row{result.classes[actual] == number ? number : number + " " + result.classes[actual]};
    int64_t images = 0;
    for (int predicted = 0; predicted < classes; ++predicted) {
      images += result.count(actual, predicted);
      row.push_back(std::to_string(result.count(actual, predicted)));
    }
    if (images == 0) continue;
    row.push_back(percent(fraction(result.count(actual, actual), images)));
    rows.push_back(std::move(row));
  }
  rows[0].emplace_back("right");
  document.heading("True classes in rows, and predicted ones in columns:");
  document.table(std::move(rows), "lr");
}

void add_mistakes(Document& document, const AccuracyResult& result) {
  std::vector<std::pair<std::pair<int, int>, int64_t>> cells(result.confusion.begin(),
                                                             result.confusion.end());
  std::erase_if(cells, [](const auto& cell) { return cell.first.first == cell.first.second; });
  if (cells.empty()) return;
  std::ranges::stable_sort(cells, std::greater{}, [](const auto& cell) { return cell.second; });
  cells.resize(std::min<size_t>(cells.size(), 10));
  std::vector<Row> rows{{"true class", "taken for", "images"}};
  for (const auto& [pair, images] : cells)
    rows.push_back({result.classes[pair.first], result.classes[pair.second], format_count(images)});
  document.heading("The most frequent mistakes:");
  document.table(std::move(rows), "llr");
}

}  // namespace

int64_t AccuracyResult::count(int actual, int predicted) const {
  const auto found = confusion.find({actual, predicted});
  return found == confusion.end() ? 0 : found->second;
}

int64_t AccuracyResult::correct() const {
  int64_t sum = 0;
  for (int label = 0; label < std::ssize(classes); ++label) sum += count(label, label);
  return sum;
}

Document describe(const AccuracyResult& result) {
  const std::string accuracy =
      fmt::format("{:.2f}% (measured): {} of {} images", 100 * fraction(result.correct(), result.evaluated),
                  format_count(result.correct()), format_count(result.evaluated));
  Document document =
      describe_inference("Accuracy", result.overview, {{"data", result.data}, {"accuracy", accuracy}});
  std::ssize(result.classes) <= most_tabled_classes ? add_matrix(document, result)
                                                    : add_mistakes(document, result);
  return document;
}

std::string accuracy_json(const AccuracyResult& result) {
  Json matrix;
  if (const size_t classes = result.classes.size(); classes <= most_listed_classes) {
    std::vector rows(classes, std::vector<int64_t>(classes));
    for (const auto& [pair, images] : result.confusion) rows[pair.first][pair.second] = images;
    matrix = rows;
  }
  return answer_json(result.overview, {{"data", result.data},
                                       {"accuracy", fraction(result.correct(), result.evaluated)},
                                       {"evaluated", result.evaluated},
                                       {"classes", result.classes},
                                       {"confusion", matrix}});
}

Document describe(const DistanceResult& result) {
  Document document = describe_inference(
      "Feature distance", result.overview,
      {{"data", result.data},
       {"judge", fmt::format("{}, with {} features", result.judge, format_count(result.features))},
       {"images", fmt::format("{} in each set, with truncation {}", format_count(result.evaluated),
                              result.truncation)}});
  document.heading("Feature distance from real images (measured; lower is better):");
  document.table({{"the generator", fmt::format("{:.3f}", result.trained)},
                  {"the generator before training", fmt::format("{:.3f}", result.untrained)},
                  {"other real images (the floor)", fmt::format("{:.3f}", result.floor)}},
                 "lr", 0);
  document.note(
      "This is a Fréchet distance, but not FID. Figures compare only with the same judge and number of "
      "images.");

  const auto seen = [](const std::vector<int64_t>& counts) {
    return std::ssize(counts) - std::ranges::count(counts, 0);
  };
  document.note(fmt::format("Of its {} classes, the judge sees {} in generated images and {} in real ones.",
                            result.classes.size(), seen(result.generated_counts), seen(result.real_counts)));
  if (std::ssize(result.classes) > most_tabled_classes) return document;
  std::vector<Row> rows{{"class", "generated", "real"}};
  for (size_t label = 0; label < result.classes.size(); ++label) {
    rows.push_back({result.classes[label], format_count(result.generated_counts[label]),
                    format_count(result.real_counts[label])});
  }
  document.table(std::move(rows), "lr");
  return document;
}

std::string distance_json(const DistanceResult& result) {
  return answer_json(result.overview, {{"data", result.data},
                                       {"judge", result.judge},
                                       {"features", result.features},
                                       {"evaluated", result.evaluated},
                                       {"truncation", tidy(result.truncation)},
                                       {"feature_distance", result.trained},
                                       {"untrained_feature_distance", result.untrained},
                                       {"floor_feature_distance", result.floor},
                                       {"classes", result.classes},
                                       {"generated_per_class", result.generated_counts},
                                       {"real_per_class", result.real_counts}});
}

Document describe(const PredictResult& result) {
  std::vector<Row> written;
  if (!result.features_file.empty()) written.push_back({"features", result.features_file});
  if (!result.logits_file.empty()) written.push_back({"logits", result.logits_file});
  Document document = describe_inference("Predictions", result.overview, std::move(written));
  std::vector<Row> rows;
  for (const PredictResult::Prediction& prediction : result.predictions) {
    Row& row = rows.emplace_back(Row{prediction.file});
    for (const Guess& guess : prediction.top)
      row.push_back(fmt::format("{:>6} {}", percent(guess.probability), guess.name));
  }
  for (const std::string& file : result.skipped) rows.push_back({file, "cannot be read"});
  document.table(std::move(rows), "l", 0);
  return document;
}

std::string predict_json(const PredictResult& result) {
  Json json;
  if (!result.features_file.empty()) json["features_file"] = result.features_file;
  if (!result.logits_file.empty()) json["logits_file"] = result.logits_file;
  for (const PredictResult::Prediction& prediction : result.predictions) {
    Json top;
    for (const Guess& guess : prediction.top)
      top.push_back({{"class", guess.name}, {"label", guess.label}, {"probability", guess.probability}});
    json["predictions"].push_back({{"file", prediction.file}, {"top", top}});
  }
  json["skipped"] = result.skipped;
  return answer_json(result.overview, json);
}

Document describe(const GenerateResult& result) {
  const int64_t count = std::ssize(result.seeds);
  return describe_inference(
      "Generated pictures", result.overview,
      {{"pictures",
        fmt::format("{} in {}, with truncation {}", format_count(count), result.folder, result.truncation)},
       {"grid",
        result.grid + (result.in_grid < count ? fmt::format(", of the first {}", result.in_grid) : "")}});
}

std::string generate_json(const GenerateResult& result) {
  return answer_json(result.overview, {{"truncation", tidy(result.truncation)},
                                       {"seeds", result.seeds},
                                       {"files", result.files},
                                       {"grid", result.grid}});
}

}  // namespace dpdemo
