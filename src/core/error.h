#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace dpdemo {

// What went wrong. The values are the program's exit codes.
enum class Failure { internal = 1, input = 2, memory = 3, device = 4, diverged = 5, interrupted = 130 };

// The one exception type that we throw. Its message names the cause and, where there is one, the way out.
class Error : public std::runtime_error {
 public:
  Error(Failure kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  Failure kind() const { return kind_; }

 private:
  Failure kind_;
};

template <class... Args>
[[noreturn]] void fail(Failure kind, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, fmt::format(format, std::forward<Args>(args)...));
}

// The exception being handled, as an Error.
Error current_error();

// For conditions that only a fault in dpdemo itself can break.
inline void expect(bool condition, const char* what) {
  if (!condition) fail(Failure::internal, "internal error: expected that {}", what);
}

}  // namespace dpdemo
