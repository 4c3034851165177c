#include "claims/reply.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.h"

namespace dpdemo::claims {

struct Reply::Value {
  const nlohmann::json& at(const std::string& path) const {
    const nlohmann::json::json_pointer pointer(path);
    if (!json.contains(pointer)) fail(Failure::internal, "internal error: a command's JSON has no {}", path);
    return json.at(pointer);
  }

  nlohmann::json json;
};

Reply::Reply(const std::string& json) : value_(std::make_shared<Value>(Value{nlohmann::json::parse(json)})) {}

double Reply::number(const std::string& path) const {
  const nlohmann::json& value = value_->at(path);
  return value.is_null() ? NAN : value.get<double>();
}

std::string Reply::text(const std::string& path) const { return value_->at(path).get<std::string>(); }

std::vector<Reply> Reply::list(const std::string& path) const {
  const nlohmann::json& items = value_->at(path);
  std::vector<Reply> replies;
  replies.reserve(items.size());
  for (const nlohmann::json& item : items) replies.push_back(Reply(std::make_shared<Value>(Value{item})));
  return replies;
}

double Reply::of_fullest_device(const std::string& path) const {
  double largest = NAN;
  for (const Reply& device : list("/devices")) largest = std::fmax(largest, device.number(path));
  return largest;
}

}  // namespace dpdemo::claims
