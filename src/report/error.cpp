#include "report/error.h"

#include "report/json.h"

namespace dpdemo {
namespace {

const char* name_of(Failure kind) {
  switch (kind) {
    case Failure::input: return "input";
    case Failure::memory: return "out_of_memory";
    case Failure::device: return "device";
    case Failure::diverged: return "diverged";
    case Failure::interrupted: return "interrupted";
    case Failure::internal: break;
  }
  return "internal";
}

}  // namespace

std::string error_json(const Error& error) {
  return dump({{"schema", json_schema},
               {"basis", error.kind() == Failure::memory ? "planned" : "measured"},
               {"error", {{"kind", name_of(error.kind())}, {"message", error.what()}}}});
}

}  // namespace dpdemo
