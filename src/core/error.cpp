#include "core/error.h"

#include <filesystem>

#include "core/disk.h"

namespace dpdemo {

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {Failure::memory, "the host is out of memory"};
  } catch (const std::filesystem::filesystem_error& error) {
    return {Failure::input,
            fmt::format("cannot use '{}': {}", error.path1().string(), disk_trouble(error.code().value()))};
  } catch (const std::exception& error) {
    return {Failure::internal, error.what()};
  }
}

}  // namespace dpdemo
