#pragma once

#include <string>

namespace dpdemo {

// dpdemo(1) in roff, from the tables of commands and flags.
std::string man_page();

}  // namespace dpdemo
