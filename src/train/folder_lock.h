#pragma once

#include <filesystem>

namespace dpdemo {

// Keeps other runs out of a folder. The kernel holds the lock, for this process and those that it forks, and
// lets go when the last of them ends, however it ends. The file that a killed run leaves locks nothing.
class FolderLock {
 public:
  // Fails with Failure::input if another run has the folder.
  explicit FolderLock(const std::filesystem::path& folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

 private:
  bool try_lock();

  std::filesystem::path path_;
  int descriptor_ = -1;
};

}  // namespace dpdemo
