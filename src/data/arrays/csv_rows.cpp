#include "data/arrays/csv_rows.h"

#include <algorithm>
#include <boost/spirit/home/x3.hpp>
#include <charconv>
#include <cmath>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "core/units.h"
#include "data/file_kind.h"

namespace dpdemo {
namespace {

constexpr int64_t longest_row = 64 * MiB;
constexpr int64_t largest_utf16_table = 256 * MiB;  // it is converted in one piece
constexpr int most_title_lines = 20;
constexpr const char* save_as_utf8 = "In a spreadsheet, save it as \"CSV UTF-8\".";

template <class Number>
bool parse_whole_field(std::string_view text, Number& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

}  // namespace

CsvRows::CsvRows(std::unique_ptr<Input> input, int fewest_columns)
    : stream_(std::move(input)), fewest_columns_(fewest_columns) {
  read_more();
  if (is_utf16(buffer_)) {
    std::string whole = buffer_;
    while (read_more()) {
      whole += buffer_;
      if (std::ssize(whole) <= largest_utf16_table) continue;
      fail(Failure::input, "'{}' is in UTF-16, which has a limit of {}. {}", name(),
           format_bytes(largest_utf16_table), save_as_utf8);
    }
    unread_ = buffer_ = from_utf16(whole, name());
  }
  if (const auto kind = unreadable_kind(bytes_in(unread_))) fail(Failure::input, "'{}' is {}", name(), *kind);
  if (const size_t zero = unread_.find('\0'); zero != std::string_view::npos)
    fail(Failure::input, "'{}' is not text in UTF-8: its byte {} is zero. {}", name(), zero + 1,
         save_as_utf8);
  if (unread_.starts_with("\xef\xbb\xbf")) unread_.remove_prefix(3);
}

bool CsvRows::next() {
  for (int titles = 0; titles <= most_title_lines;) {
    row_.clear();
    line_number_ = lines_read_ + 1;
    if (!append_line()) return false;
    if (row_.find_first_not_of(" \t,;|\"\x1a") == std::string::npos) continue;
    if (separator_ == 0) find_separator();
    if (separator_ == 0) {
      ++titles;
      continue;
    }
    if (!split_row()) read_rest_of_row();
    unquote_fields();
    if (!fields_.empty()) return true;
  }
  return false;
}

std::optional<double> CsvRows::number(std::string_view field) const {
  if (int whole = 0; parse_whole_field(field, whole)) return whole;  // much the quicker
  std::string with_point;
  if (separator_ != ',' && field.find(',') != std::string_view::npos) {  // as in "0,5;0,25"
    with_point = field;
    std::ranges::replace(with_point, ',', '.');
    field = with_point;
  }
  if (field.starts_with('+')) field.remove_prefix(1);
  if (double value = 0; parse_whole_field(field, value) && std::abs(value) < 1e38) return value;
  return std::nullopt;
}

bool CsvRows::read_more() {
  buffer_.resize(64 * KiB);
  buffer_.resize(stream_.read({reinterpret_cast<uint8_t*>(buffer_.data()), buffer_.size()}));
  unread_ = buffer_;
  return !unread_.empty();
}

// A line ends in LF, CR LF or CR.
bool CsvRows::append_line() {
  ++lines_read_;
  const size_t before = row_.size();
  while (!unread_.empty() || read_more()) {
    if (std::exchange(after_return_, false) && unread_[0] == '\n') unread_.remove_prefix(1);
    const size_t feed = unread_.find('\n');
    const size_t end = std::min(unread_.substr(0, feed).find('\r'), feed);
    row_ += unread_.substr(0, end);
    if (std::ssize(row_) > longest_row) {
      fail(Failure::input,
           "'{}', line {}: the row is longer than {}. Put each row on a line of its own, and close its "
           "quotes.",
           name(), line(), format_bytes(longest_row));
    }
    if (end != std::string_view::npos) {
      after_return_ = unread_[end] == '\r';
      unread_.remove_prefix(end + 1);
      return true;
    }
    unread_ = {};
  }
  return row_.size() > before;
}

// The comma is tried last, because beside another separator it is a decimal point.
void CsvRows::find_separator() {
  const auto is_filled = [](std::string_view field) {
    return field.find_first_not_of(" \t\"") != field.npos;
  };
  for (const char separator : {'\t', ';', '|', ','}) {
    separator_ = separator;
    split_row();
    if (std::ranges::count_if(fields_, is_filled) >= fewest_columns_) return;
  }
  separator_ = 0;
}

// A cell in quotes may hold line breaks. Only a line with an odd number of quotes can close it for good.
void CsvRows::read_rest_of_row() {
  for (bool closed = false; !closed;) {
    const auto start = std::ssize(row_ += '\n');
    if (!append_line()) {
      if (lines_read_ > line_number_ + 1)
        fail(Failure::input, "'{}', line {}: a quote opens and never closes. Remove it.", name(), line());
      row_.pop_back();  // the file was cut off in its last row, which is for the caller to judge
      split_row();
      return;
    }
    closed = std::count(row_.begin() + start, row_.end(), '"') % 2 == 1 && split_row();
  }
}

// The grammar is RFC 4180's, with blanks allowed around quotes. False if the text ends inside quotes.
bool CsvRows::split_row() {
  namespace x3 = boost::spirit::x3;
  bool whole = true;
  const auto keep = [&](const auto& match) {
    fields_.emplace_back(x3::_attr(match).begin(), x3::_attr(match).end());
  };
  const auto cut_off = [&](const auto& /*match*/) { whole = false; };
  const auto separator = x3::lit(separator_);
  const auto blanks = *((x3::lit(' ') | '\t') - separator);
  const auto opened = blanks >> '"' >> *(~x3::lit('"') | "\"\"");
  const auto quoted = opened >> (x3::eoi[cut_off] | ('"' >> blanks >> &(separator | x3::eoi)));
  const auto field = x3::raw[quoted | *~separator];

  fields_.clear();
  const char* at = row_.data();
  const char* end = at + row_.size();
  expect(x3::parse(at, end, field[keep] % separator) && at == end, "any text is a row of cells");
  return whole;
}

void CsvRows::unquote_fields() {
  for (std::string_view& field : fields_) {
    field = trimmed(field);
    if (field.size() < 2 || field.front() != '"' || field.back() != '"') continue;
    const std::string inside = replace_all(field.substr(1, field.size() - 2), "\"\"", "\"");
    char* place = row_.data() + (field.data() - row_.data());
    field = trimmed({place, inside.copy(place, inside.size())});
  }
  while (!fields_.empty() && fields_.back().empty()) fields_.pop_back();
}

}  // namespace dpdemo
