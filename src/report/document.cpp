#include "report/document.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/units.h"

namespace dpdemo {
namespace {

// Only the first byte of a letter in UTF-8 takes a column.
size_t columns_of(const std::string& text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

std::string three_digits(double value) {
  return fmt::format("{:.{}f}", value, value < 9.995 ? 2 : (value < 99.95 ? 1 : 0));
}

}  // namespace

void Document::add(Content content, Shown shown) { blocks.push_back({std::move(content), shown}); }

void Document::append(Document part, Shown shown) {
  for (Block& block : part.blocks)
    add(std::move(block.content), shown == Shown::everywhere ? block.shown : shown);
}

std::string to_text(const Document& document) {
  std::string text;
  std::string heading;       // which waits for something to stand under it
  bool after_table = false;  // so that what is not part of it needs a blank line
  const auto write = [&](const std::string& lines, bool apart) {
    if (apart && heading.empty()) text += "\n";
    text += std::exchange(heading, "") + lines;
    after_table = lines.starts_with(' ');
  };
  for (const auto& [content, shown] : document.blocks) {
    if (shown == Document::Shown::on_page) continue;
    if (const auto* next = std::get_if<Document::Heading>(&content)) heading = "\n" + next->text + "\n";
    if (const auto* note = std::get_if<Document::Note>(&content))
      write(note->text + "\n", after_table && !note->text.starts_with(' '));
    if (const auto* listing = std::get_if<Document::Listing>(&content)) write(listing->text, false);
    if (const auto* facts = std::get_if<Document::Facts>(&content))
      write(format_table(facts->rows, "l"), false);
    if (const auto* table = std::get_if<Document::Table>(&content))
      write(format_table(table->rows, table->sides), !text.empty());
  }
  return text;
}

std::string format_table(const std::vector<Row>& rows, std::string_view sides) {
  std::vector<size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], columns_of(row[column]));
  }
  std::string text;
  for (const Row& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string gap(widths[column] - columns_of(row[column]), ' ');
      const bool left = sides[std::min(column, sides.size() - 1)] == 'l';
      line.append("  ").append(left ? row[column] + gap : gap + row[column]);
    }
    text.append(line, 0, line.find_last_not_of(' ') + 1).append("\n");
  }
  return text;
}

std::string percent(double share) { return fmt::format("{:.1f}%", 100 * share); }

std::string format_figure(double value) {
  return value < 100 ? fmt::format("{:.3g}", value) : format_count(std::llround(value));
}

std::string format_rate(double rate, const char* unit) {
  if (!(rate > 0)) return "-";
  if (rate < 999.5) return fmt::format("{:.0f} {}", rate, unit);
  const char* prefix = "kMGTP";
  rate /= 1000;
  for (; rate >= 999.5 && prefix[1] != '\0'; ++prefix) rate /= 1000;
  return fmt::format("{} {}{}", three_digits(rate), *prefix, unit);
}

std::string format_time(double seconds) {
  if (!(seconds > 0)) return "-";
  if (seconds < 999.5e-6) return three_digits(seconds * 1e6) + " us";
  return seconds < 0.9995 ? three_digits(seconds * 1e3) + " ms" : three_digits(seconds) + " s";
}

}  // namespace dpdemo
