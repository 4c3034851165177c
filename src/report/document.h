#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "report/charts/chart.h"

namespace dpdemo {

using Row = std::vector<std::string>;

struct PageImage {
  std::string png;  // the file's bytes
  std::string caption;
};

// A few images of one class, as the network gets them.
struct ClassSamples {
  std::string name;
  std::vector<std::string> pngs;
};

// The one description of a result, which to_text renders for a terminal and to_html for a browser. All its
// strings are text, never markup. A terminal gets no charts or images, and neither gets a heading with
// nothing under it.
struct Document {
  struct Heading {
    std::string text;
  };
  struct Note {
    std::string text;  // an indented one belongs to the table above it
  };
  struct Listing {
    std::string text;  // whole lines, in letters of one width
  };
  struct Facts {
    std::vector<Row> rows;  // each a label and a value
  };
  struct Table {
    std::vector<Row> rows;
    std::string sides;  // as for format_table
    size_t heading_rows = 1;
  };
  using Content = std::variant<Heading, Note, Listing, Facts, Table, chart::Figure, PageImage, ClassSamples>;

  // A page must stand alone, so it also has what a terminal was told while the command ran.
  enum class Shown { everywhere, on_page, in_terminal };
  struct Block {
    Content content;
    Shown shown = Shown::everywhere;
  };

  std::string title;  // of the page
  std::vector<Block> blocks;

  void add(Content content, Shown shown = Shown::everywhere);
  void append(Document part, Shown shown = Shown::everywhere);

  void heading(std::string text) { add(Heading{std::move(text)}); }
  void note(std::string text) { add(Note{std::move(text)}); }
  void facts(std::vector<Row> rows) { add(Facts{std::move(rows)}); }
  void table(std::vector<Row> rows, const char* sides, size_t heading_rows = 1) {
    add(Table{std::move(rows), sides, heading_rows});
  }
  void figure(chart::Figure figure) { add(std::move(figure)); }
};

std::string to_text(const Document& document);

// Lines up the rows, indented by two spaces. `sides` has 'l' or 'r' for each column, and its last letter
// serves for any further ones.
std::string format_table(const std::vector<Row>& rows, std::string_view sides);

std::string percent(double share);        // "12.3%"
std::string format_figure(double value);  // "4.14" or "1,234"
// "31.2 GB/s" from 31.2e9 and "B/s", or "-" for a rate that was not timed.
std::string format_rate(double rate, const char* unit);
// "12.5 us", "3.20 ms" or "1.10 s", or "-" likewise.
std::string format_time(double seconds);

template <class Format>
std::string or_dash(const std::optional<double>& value, Format format) {
  return value ? format(*value) : "-";
}

}  // namespace dpdemo
