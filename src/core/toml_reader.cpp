#include "core/toml_reader.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <toml++/toml.h>

#include <algorithm>
#include <sstream>

#include "core/error.h"
#include "core/text.h"

namespace dpdemo {

struct TomlReader::Table {
  std::shared_ptr<const toml::table> document;  // owns `values`
  const toml::table* values = nullptr;
};

namespace {

std::string place_of(const toml::source_region& source) {
  return fmt::format("{}:{}", source.path ? *source.path : "", source.begin.line);
}

[[noreturn]] void refuse_value(const toml::node& node, const std::string& key, const std::string& wanted) {
  std::ostringstream found;
  if (node.is_value()) {
    found << toml::toml_formatter(node, toml::format_flags::allow_unicode_strings);
  } else {
    found << (node.is_table() ? "a table" : "a list");
  }
  fail(Failure::input, "{}: '{}' must be {}, not {}", place_of(node.source()), key, wanted, found.str());
}

template <class Value>
std::optional<Value> exactly(const toml::table& values, const std::string& key, const std::string& wanted) {
  const toml::node* node = values.get(key);
  if (node == nullptr) return std::nullopt;
  if (!node->is<Value>()) refuse_value(*node, key, wanted);
  return node->value<Value>();
}

std::string spell(const toml::node& node, const std::string& key, char separator) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* integer = node.as_integer()) return std::to_string(integer->get());
  if (const auto* number = node.as_floating_point()) return fmt::format("{}", number->get());
  if (const auto* toggle = node.as_boolean()) return toggle->get() ? "true" : "false";
  if (!node.is_array()) refuse_value(node, key, "a number, text in quotes, true, false or a list");
  std::vector<std::string> items;
  for (const toml::node& item : *node.as_array()) items.push_back(spell(item, key, separator));
  return fmt::format("{}", fmt::join(items, std::string(1, separator)));
}

// Each dot in a key nests a table. toml++ limits the nesting of values but not of keys, and would run out of
// stack on a very long one.
void limit_dots(const std::string& text, const std::filesystem::path& path) {
  constexpr int most_dots = 10000;
  int line = 1;
  int dots = 0;
  for (const char letter : text) {
    if (letter == '\n') ++line;
    if (letter == '.' && ++dots > most_dots) {
      fail(Failure::input, "{}:{}: a TOML file may have at most {} dots", path.string(), line, most_dots);
    }
  }
}

}  // namespace

TomlReader TomlReader::open(const std::filesystem::path& path) {
  const std::string text = read_text_file(path);
  limit_dots(text, path);
  try {
    const auto document = std::make_shared<const toml::table>(toml::parse(text, path.string()));
    return TomlReader(std::make_shared<Table>(Table{document, document.get()}));
  } catch (const toml::parse_error& error) {
    fail(Failure::input, "{}:{}: this is not valid TOML at column {}. {}", path.string(),
         error.source().begin.line, error.source().begin.column, error.description());
  }
}

void TomlReader::allow_only(const std::vector<std::string>& allowed, const std::string& owner) const {
  for (const std::string& key : keys()) {
    if (std::find(allowed.begin(), allowed.end(), key) == allowed.end()) {
      refuse(key,
             fmt::format("unknown key '{}'. The keys of {} are {}.", key, owner, fmt::join(allowed, ", ")));
    }
  }
}

std::vector<std::string> TomlReader::keys() const {
  std::vector<std::string> all;
  for (const auto& entry : *table_->values) all.emplace_back(entry.first.str());
  return all;
}

bool TomlReader::has(const std::string& key) const { return table_->values->contains(key); }

std::optional<int> TomlReader::integer(const std::string& key, int least, int most) const {
  const std::string wanted = fmt::format("a whole number from {} to {}", least, most);
  const std::optional<int64_t> value = exactly<int64_t>(*table_->values, key, wanted);
  if (!value) return std::nullopt;
  if (*value < least || *value > most) refuse_value(table_->values->at(key), key, wanted);
  return static_cast<int>(*value);
}

std::optional<std::pair<int, int>> TomlReader::integer_pair(const std::string& key, int least,
                                                            int most) const {
  const toml::node* node = table_->values->get(key);
  if (node == nullptr) return std::nullopt;
  const std::string wanted = fmt::format("a whole number from {} to {}, or a list of two such", least, most);
  const auto read = [&](const toml::node& item) {
    const auto* whole = item.as_integer();
    if (whole == nullptr || whole->get() < least || whole->get() > most) refuse_value(item, key, wanted);
    return static_cast<int>(whole->get());
  };
  const toml::array* list = node->as_array();
  if (list == nullptr) return std::pair{read(*node), read(*node)};
  if (list->size() != 2) refuse(key, fmt::format("'{}' must be {}, not of {}", key, wanted, list->size()));
  return std::pair{read((*list)[0]), read((*list)[1])};
}

std::optional<double> TomlReader::number(const std::string& key) const {
  if (const auto* whole = table_->values->get_as<int64_t>(key)) return static_cast<double>(whole->get());
  return exactly<double>(*table_->values, key, "a number");
}

std::optional<bool> TomlReader::boolean(const std::string& key) const {
  return exactly<bool>(*table_->values, key, "true or false");
}

std::optional<std::string> TomlReader::text(const std::string& key) const {
  return exactly<std::string>(*table_->values, key, "text in quotes");
}

std::optional<TomlReader> TomlReader::table(const std::string& key) const {
  const toml::node* node = table_->values->get(key);
  if (node == nullptr) return std::nullopt;
  if (!node->is_table()) refuse_value(*node, key, "a table");
  return TomlReader(std::make_shared<Table>(Table{table_->document, node->as_table()}));
}

std::vector<TomlReader> TomlReader::tables(const std::string& key) const {
  const toml::node* node = table_->values->get(key);
  if (node == nullptr) return {};
  const std::string wanted = "a list of tables, such as [{ ... }, { ... }]";
  if (!node->is_array()) refuse_value(*node, key, wanted);
  std::vector<TomlReader> readers;
  for (const toml::node& element : *node->as_array()) {
    if (!element.is_table()) refuse_value(element, key, wanted);
    readers.push_back(TomlReader(std::make_shared<Table>(Table{table_->document, element.as_table()})));
  }
  return readers;
}

std::string TomlReader::spelled(const std::string& key, char separator) const {
  return spell(table_->values->at(key), key, separator);
}

std::string TomlReader::place(const std::string& key) const {
  const toml::node* node = table_->values->get(key);
  return place_of(node != nullptr ? node->source() : table_->values->source());
}

void TomlReader::refuse(const std::string& key, const std::string& problem) const {
  fail(Failure::input, "{}: {}", place(key), problem);
}

std::string toml_string(const std::string& text) {
  std::ostringstream quoted;
  quoted << toml::toml_formatter(toml::value(text), toml::format_flags::allow_unicode_strings);
  return quoted.str();
}

}  // namespace dpdemo
