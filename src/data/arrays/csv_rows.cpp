#include "data/arrays/csv_rows.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "core/error.h"
#include "core/units.h"
#include "data/file_kind.h"

namespace dpdemo {
namespace {

constexpr int64_t longest_line = 64 * MiB;
constexpr int most_title_lines = 20;
constexpr int fewest_columns = 4;  // a 2x2 image

std::string_view trimmed(std::string_view text) {
  while (!text.empty() && (text.front() == ' ' || text.front() == '\t')) text.remove_prefix(1);
  while (!text.empty() && (text.back() == ' ' || text.back() == '\t')) text.remove_suffix(1);
  return text;
}

template <class Number>
bool parse(std::string_view text, Number& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

}  // namespace

CsvRows::CsvRows(std::unique_ptr<Input> input) : stream_(std::move(input)), buffer_(64 * KiB) {
  const Bytes start = std::span(buffer_).first(stream_.read(buffer_));
  unread_ = as_text(start);
  if (const auto kind = unreadable_kind(start)) fail(Failure::input, "'{}' is {}", name(), *kind);
  if (unread_.find('\0') != std::string_view::npos) {
    fail(Failure::input, "'{}' is not text in UTF-8. In a spreadsheet, save it as \"CSV UTF-8\".", name());
  }
  if (unread_.starts_with("\xef\xbb\xbf")) unread_.remove_prefix(3);
}

bool CsvRows::next() {
  for (int titles = 0; read_line();) {
    if (line_.find_first_not_of(" \t,;|\"\x1a") == std::string::npos) continue;
    if (separator_ != 0) {
      split_line();
      if (!fields_.empty()) return true;
    } else {
      find_separator();
      if (separator_ != 0) return true;
      if (++titles > most_title_lines) return false;
    }
  }
  return false;
}

std::optional<float> CsvRows::number(std::string_view field) const {
  if (int whole = 0; parse(field, whole)) return static_cast<float>(whole);  // much the quicker
  std::string with_point;
  if (separator_ != ',' && field.find(',') != std::string_view::npos) {  // as in "0,5;0,25"
    with_point = field;
    std::ranges::replace(with_point, ',', '.');
    field = with_point;
  }
  if (field.starts_with('+')) field.remove_prefix(1);
  if (double value = 0; parse(field, value) && std::abs(value) < 1e38) return static_cast<float>(value);
  return std::nullopt;
}

// A line ends in LF, CR LF or CR.
bool CsvRows::read_line() {
  line_.clear();
  ++line_number_;
  while (true) {
    if (unread_.empty()) unread_ = as_text(std::span(buffer_).first(stream_.read(buffer_)));
    if (unread_.empty()) return !line_.empty();
    if (std::exchange(after_return_, false) && unread_[0] == '\n') unread_.remove_prefix(1);
    const size_t end = std::min(unread_.substr(0, unread_.find('\n')).find('\r'), unread_.find('\n'));
    line_ += unread_.substr(0, end);
    if (std::ssize(line_) > longest_line) {
      fail(Failure::input, "'{}', line {}: it is longer than {}. Put each image on a line of its own.",
           name(), line(), format_bytes(longest_line));
    }
    if (end != std::string_view::npos) {
      after_return_ = unread_[end] == '\r';
      unread_.remove_prefix(end + 1);
      return true;
    }
    unread_ = {};
  }
}

// The comma is tried last, because beside another separator it is a decimal point.
void CsvRows::find_separator() {
  for (const char separator : {'\t', ';', '|', ','}) {
    separator_ = separator;
    split_line();
    if (std::ssize(fields_) - std::ranges::count(fields_, "") >= fewest_columns) return;
  }
  separator_ = 0;
}

void CsvRows::split_line() {
  fields_.clear();
  const std::string_view line = line_;
  size_t start = 0;
  bool quoted = false;
  for (size_t at = 0; at <= line.size(); ++at) {
    if (at == line.size() || (line[at] == separator_ && !quoted)) {
      std::string_view field = trimmed(line.substr(start, at - start));
      if (field.size() >= 2 && field.front() == '"' && field.back() == '"')
        field = trimmed(field.substr(1, field.size() - 2));
      fields_.push_back(field);
      start = at + 1;
    } else if (line[at] == '"') {
      quoted = !quoted;
    }
  }
  while (!fields_.empty() && fields_.back().empty()) fields_.pop_back();
}

}  // namespace dpdemo
