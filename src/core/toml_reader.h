#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace dpdemo {

// One table of a TOML file, read strictly: a wrong type, a value out of range and an unknown key each fail
// with Failure::input and a message that starts with the file and line. An absent key gives no value.
class TomlReader {
 public:
  static TomlReader open(const std::filesystem::path& path);

  // Refuses every other key. `owner` says what the table is, such as "a conv layer".
  void allow_only(const std::vector<std::string>& allowed, const std::string& owner) const;

  std::vector<std::string> keys() const;
  bool has(const std::string& key) const;
  std::optional<int> integer(const std::string& key, int least, int most) const;
  // A list of two whole numbers, or one number that stands for both.
  std::optional<std::pair<int, int>> integer_pair(const std::string& key, int least, int most) const;
  std::optional<double> number(const std::string& key) const;
  std::optional<bool> boolean(const std::string& key) const;
  std::optional<std::string> text(const std::string& key) const;
  std::optional<TomlReader> table(const std::string& key) const;
  std::vector<TomlReader> tables(const std::string& key) const;
  // Any plain value, as it would be typed on a command line. A list's items are joined by `separator`.
  std::string spelled(const std::string& key, char separator) const;

  // "net.toml:12": where the key is, or where the table starts if it has no such key.
  std::string place(const std::string& key = "") const;
  [[noreturn]] void refuse(const std::string& key, const std::string& problem) const;

 private:
  struct Table;  // keeps toml++, which is slow to compile, out of this header
  explicit TomlReader(std::shared_ptr<const Table> table) : table_(std::move(table)) {}

  std::shared_ptr<const Table> table_;
};

// Text as a TOML string, with its quotes and escapes.
std::string toml_string(const std::string& text);

}  // namespace dpdemo
