#pragma once

#include <nlohmann/json.hpp>

#include "report/results.h"

// What the files that write JSON share. It is slow to compile, so nothing outside src/report includes it.
namespace dpdemo {

using Json = nlohmann::ordered_json;

inline constexpr int json_schema = 1;

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

std::string dump(const Json& json);
Json overview_json(const Overview& overview, const char* basis);
Json calibration_note(const EstimateError& error);

}  // namespace dpdemo
