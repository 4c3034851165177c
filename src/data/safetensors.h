#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/tensor_type.h"
#include "data/file.h"

// A safetensors file is a header's length in 8 bytes, the header in JSON, and then the tensors' bytes
// with no gaps. All numbers are little-endian.
namespace dpdemo {

struct StoredTensor {
  std::string name;
  Shape shape;

  bool operator==(const StoredTensor&) const = default;
};

// What a file's header says, checked against the file.
struct SafetensorsHeader {
  struct Place {
    std::string dtype;   // "F32", "BF16", "I64"...
    int64_t offset = 0;  // from the start of the file
    int64_t elements = 0;
  };

  std::vector<StoredTensor> tensors;  // in the order of their bytes
  std::map<std::string, Place> places;
  std::map<std::string, std::string> metadata;
};

// Reads one tensor at a time. Whatever is wrong with the file is a Failure::input that names it.
class SafetensorsReader {
 public:
  explicit SafetensorsReader(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return file_.path(); }
  // Integer tensors are listed too.
  const std::vector<StoredTensor>& tensors() const { return header_.tensors; }
  const std::map<std::string, std::string>& metadata() const { return header_.metadata; }
  // Of a tensor that it has: "F32", "BF16"...
  const std::string& dtype(const std::string& name) const { return header_.places.at(name).dtype; }
  // For F32, F16, BF16 and F64 tensors.
  std::vector<float> read(const std::string& name) const;

 private:
  File file_;
  SafetensorsHeader header_;
};

// A shell command that copies a file's tensors whose names begin with `start` to a new file.
std::string extraction_command(const std::filesystem::path& path, const std::string& start);

// Lets several processes fill one file, so that none has to hold all the tensors. One calls create. Then
// each opens the file, writes its own tensors and closes it, and when all have, one renames it.
class SafetensorsWriter {
 public:
  // Writes the header, and leaves room for F32 tensors, which are zeros until they are written.
  static void create(const std::filesystem::path& path, const std::vector<StoredTensor>& tensors,
                     const std::map<std::string, std::string>& metadata);

  explicit SafetensorsWriter(const std::filesystem::path& path);

  void write(const std::string& name, std::span<const float> values);
  // Returns once the tensors are on the disk. Without it, a failed write can go unnoticed.
  void close() { file_.close(); }

 private:
  File file_;
  SafetensorsHeader header_;
};

}  // namespace dpdemo
