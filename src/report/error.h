#pragma once

#include "core/error.h"

namespace dpdemo {

std::string error_json(const Error& error);

}  // namespace dpdemo
