#pragma once

#include <string>

namespace dpdemo {

// The completion script for bash, zsh or fish, from the tables of commands and flags. Any other shell fails
// with Failure::input.
std::string completion_script(const std::string& shell);

}  // namespace dpdemo
