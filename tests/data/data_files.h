#pragma once

#include <map>

#include "data/dataset.h"
#include "tests/data/helpers.h"

// Makes and reads the files of data sets.
namespace dpdemo {

using Pixels = std::vector<uint8_t>;
using Files = std::map<std::string, std::string>;  // names and contents

std::filesystem::path fixture_path(const std::string& name);
std::string content_of(const std::filesystem::path& path);
inline std::string fixture(const std::string& name) { return content_of(fixture_path(name)); }

std::string gzipped(std::string bytes);
std::string zipped(const Files& files, bool compressed = true);
// Bytes that look random.
std::string pattern(int count);
std::string little_endian_bytes(uint64_t number, int count);

inline Pixels bytes_of(const std::string& text) { return {text.begin(), text.end()}; }
Pixels image(const Dataset& data, const Images& images, int64_t index);
std::vector<int> labels_of(const Images& images);
int largest_difference(const Pixels& a, const Pixels& b);

inline auto has_note(const std::string& part) { return testing::Contains(testing::HasSubstr(part)); }

}  // namespace dpdemo
