#pragma once

#include "core/tensor_type.h"
#include "data/summary.h"
#include "tests/data/data_files.h"

// Makes the files that hold arrays.
namespace dpdemo {

inline std::string idx(const std::vector<uint32_t>& sizes, const std::string& values, char type = 8) {
  std::string bytes{0, 0, type, static_cast<char>(sizes.size())};
  for (uint32_t size : sizes) {
    for (int shift : {24, 16, 8, 0}) bytes += static_cast<char>(size >> shift);
  }
  return bytes + values;
}

// Whole numbers, in a type such as "<u2".
inline std::string npy(const std::string& type, const Shape& shape, const std::vector<int64_t>& values) {
  std::string header = "{'descr': '" + type + "', 'fortran_order': False, 'shape': (";
  for (const int64_t size : shape) header += std::to_string(size) + ", ";
  header += ")}\n";
  std::string bytes =
      "\x93NUMPY" + little_endian_bytes(1, 2) + little_endian_bytes(header.size(), 2) + header;
  for (const int64_t value : values) bytes += little_endian_bytes(value, type[2] - '0');
  return bytes;
}

// The name of each image's class.
inline std::vector<std::string> classes_of(const Dataset& data, const Images& images) {
  std::vector<std::string> names;
  names.reserve(images.size());
  for (const int label : labels_of(images)) names.push_back(data.classes.at(label));
  return names;
}

}  // namespace dpdemo
