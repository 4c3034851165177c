#include "train/folder_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <thread>

#include "core/error.h"

namespace dpdemo {
namespace {

// The ranks of a run that has just been killed take a moment to go.
constexpr int tries = 40;
constexpr std::chrono::milliseconds between_tries{50};

bool names_open_file(const std::filesystem::path& path, int descriptor) {
  struct stat named {};
  struct stat open {};
  return ::stat(path.c_str(), &named) == 0 && ::fstat(descriptor, &open) == 0 && named.st_ino == open.st_ino;
}

}  // namespace

// On a file and not on the folder itself, since only that reaches other machines over NFS.
FolderLock::FolderLock(const std::filesystem::path& folder) : path_(folder / ".lock") {
  for (int tried = 1; !try_lock(); ++tried) {
    if (tried == tries) {
      fail(Failure::input, "another run is using {}. Wait for it, stop it, or name another folder.",
           folder.string());
    }
    std::this_thread::sleep_for(between_tries);
  }
}

FolderLock::~FolderLock() {
  // If either fails, what is left is what a killed run leaves.
  ::unlink(path_.c_str());
  ::close(descriptor_);
}

bool FolderLock::try_lock() {
  descriptor_ = ::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0) {
    const char* reason = std::strerror(errno);
    fail(Failure::input, "cannot write in {}: {}. Use a folder that you can write to.",
         path_.parent_path().string(), reason);
  }
  // Some clusters' file systems have no locks, which is no reason not to train.
  const bool taken = ::flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  // The last holder may have removed the file since we opened it.
  if (!taken && names_open_file(path_, descriptor_)) return true;
  ::close(descriptor_);
  return false;
}

}  // namespace dpdemo
