#pragma once

#include <sys/mman.h>

#include <memory>
#include <new>
#include <span>

namespace dpdemo {

// Objects that this process shares with those that it forks later. The memory has no name, so nothing is
// left behind however they end, and only the pages in use take RAM.
template <class T>
class SharedArray : public std::span<T> {
 public:
  explicit SharedArray(size_t count) : std::span<T>(map(count), count) {
    std::uninitialized_default_construct(this->begin(), this->end());
  }
  SharedArray(const SharedArray&) = delete;
  SharedArray& operator=(const SharedArray&) = delete;
  ~SharedArray() { munmap(this->data(), this->size_bytes()); }

 private:
  static T* map(size_t count) {
    void* memory = mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    return static_cast<T*>(memory);
  }
};

}  // namespace dpdemo
