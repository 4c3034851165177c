#pragma once

#include <optional>
#include <string>

#include "cli/options.h"

namespace dpdemo {

struct Invocation {
  std::string command;
  Options options;  // the config file's, with the flags laid over them
};

// Returns nothing if it has answered --help, --help-all, --version, --man-page or --completion itself.
std::optional<Invocation> parse_command_line(int argc, const char* const* argv);

}  // namespace dpdemo
