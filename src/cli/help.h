#pragma once

#include <string>

#include "cli/commands.h"

// What is written from the tables of commands and flags.
namespace dpdemo {

struct HelpScope {
  bool all_flags = false;     // or only the common ones
  bool all_commands = false;  // whether the commands are listed
};
std::string help_text(const Command& command, HelpScope scope);

// dpdemo(1), in roff.
std::string man_page();

// For bash, zsh or fish. Any other shell fails with Failure::input.
std::string completion_script(const std::string& shell);

}  // namespace dpdemo
