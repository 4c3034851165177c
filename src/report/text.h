#pragma once

#include <string>

#include "report/results.h"

// Results as text for a terminal.
namespace dpdemo {

std::string percent(double share);        // "12.3%"
std::string format_figure(double value);  // "4.14" or "1,234"

std::string devices_text(const Overview& overview);  // "2 x RTX 3090, data mode"

// `more` are further lines for its table, each a label and a value.
std::string header_text(const Overview& overview, const std::vector<std::vector<std::string>>& more = {});
std::string summary_text(const TrainResult& result);
std::string plan_text(const PlanResult& result);
std::string ceilings_text(const std::vector<Ceiling>& ceilings);

}  // namespace dpdemo
