#pragma once

#include <memory>
#include <string>
#include <vector>

namespace dpdemo::claims {

// A command's JSON, or a part of it. A path is a JSON pointer, such as "/devices/0/planned_bytes". One that
// leads nowhere is an internal error, so that a misspelt key cannot pass for a finding.
class Reply {
 public:
  explicit Reply(const std::string& json);

  double number(const std::string& path) const;  // NaN for null
  std::string text(const std::string& path) const;
  std::vector<Reply> list(const std::string& path) const;
  // The largest number that any entry of "devices" has at `path`.
  double of_fullest_device(const std::string& path) const;

 private:
  struct Value;  // keeps the JSON library out of this header

  explicit Reply(std::shared_ptr<const Value> value) : value_(std::move(value)) {}

  std::shared_ptr<const Value> value_;
};

}  // namespace dpdemo::claims
