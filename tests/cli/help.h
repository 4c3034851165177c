#pragma once

#include <regex>
#include <set>

#include "core/random.h"
#include "data/writers.h"
#include "tests/support/program.h"

// For the tests that take what to run from the program's own help.
namespace dpdemo::test {

// The first group of each match.
inline std::vector<std::string> matches_in(const std::string& text, const std::string& pattern) {
  const std::regex expression(pattern);
  std::vector<std::string> found;
  for (std::sregex_iterator match(text.begin(), text.end(), expression); match != std::sregex_iterator();
       ++match)
    found.push_back((*match)[1]);
  return found;
}

// The flags that a help text lists, or that any other text names.
inline std::set<std::string> flags_in(const std::string& text) {
  const std::vector<std::string> found =
      matches_in(text, text.starts_with("Examples:") ? "\n  --([a-z0-9-]+)" : "--([a-z][a-z0-9-]*)");
  return {found.begin(), found.end()};
}

inline void write_noise(const Scratch& scratch, const std::string& name, int side, uint64_t seed) {
  const ImageShape shape{side, side, 3};
  std::vector<uint8_t> pixels(shape.bytes());
  for (size_t index = 0; index < pixels.size(); ++index)
    pixels[index] = static_cast<uint8_t>(random_bits(seed, index));
  std::filesystem::create_directories((scratch.path() / name).parent_path());
  write_png(scratch.path() / name, shape, pixels);
}

}  // namespace dpdemo::test
