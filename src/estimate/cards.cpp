#include "estimate/cards.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "core/error.h"
#include "estimate/table_row.h"

namespace dpdemo {
namespace {

constexpr std::string_view cards_csv =
#include "cards_csv.inc"
    ;

CardSpec read_card(const TableRow& row) {
  const int nominal_gib = row.integer("memory_gib");
  const std::optional<double> driver_mib = row.figure("driver_mib");
  return {.name = row.text("name"),
          .memory_bytes = driver_mib ? static_cast<int64_t>(*driver_mib) * MiB
                                     : assumed_memory(nominal_gib, row.integer("compute")),
          .compute_capability = row.integer("compute"),
          .fp32_tflops = row.number("fp32_tflops"),
          .nominal_gib = nominal_gib,
          .memory_reported = driver_mib.has_value(),
          .memory_gb_per_second = row.number("memory_gb_s"),
          .cuda_cores = row.integer("cuda_cores"),
          .multiprocessors = row.figure("multiprocessors"),
          .tf32_tflops = row.figure("tf32_tflops"),
          .fp16_tflops = row.figure("fp16_tflops"),
          .fp16_advertised_tflops = row.figure("fp16_advertised_tflops"),
          .int8_tops = row.figure("int8_tops"),
          .pcie_generation = row.integer("pcie"),
          .nvlink_gb_per_second = row.figure("nvlink_one_way_gb_s"),
          .nvlink_cards = static_cast<int>(row.figure("nvlink_cards").value_or(0)),
          .watts = row.number("watts"),
          .price_usd = row.figure("usd"),
          .pattern = row.text("name")};
}

void append_name(std::string& list, const CardSpec& card) {
  list += fmt::format("{}\"{}\"", list.empty() ? "" : ", ", card.name);
}

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

// Whether the rest of a key makes another model of the number before it: a 1050 Ti is no 1050.
bool is_variant(std::string_view model, std::string_view rest) {
  constexpr std::array<std::string_view, 6> words{"ti", "super", "ada", "laptop", "mobile", "maxq"};
  if (!is_digit(model.back())) return false;
  return rest == "s" || rest == "d" ||
         std::ranges::any_of(words, [&](std::string_view word) { return rest.starts_with(word); });
}

// Real cards whose numbers begin those of others, as the A10's begins the A100's.
bool is_short_numbered(std::string_view key) {
  constexpr std::array<std::string_view, 20> cards{"a2",  "a10", "a16", "a30", "a40", "a400", "a500",
                                                   "h20", "k20", "k40", "l2",  "l4",  "m4",   "m6",
                                                   "m40", "m60", "p4",  "p40", "t4",  "t10"};
  for (const std::string_view brand : {"nvidia", "tesla", "rtx"}) {
    if (key.starts_with(brand)) key.remove_prefix(brand.size());
  }
  return std::ranges::count(cards, key) > 0;
}

// Whether `part` occurs in `key` at that place, and not as the start of another model's number or name.
bool mentions(std::string_view key, std::string_view part, size_t at) {
  if (part.empty() || at > key.size() || !key.substr(at).starts_with(part)) return false;
  const std::string_view rest = key.substr(at + part.size());
  // A size follows the number at once in a key: "a10040gb" is an A100, and would be an A10 of "040gb".
  const size_t digits = std::min(rest.find_first_not_of("0123456789"), rest.size());
  const bool is_size = !rest.starts_with('0') && rest.substr(digits).starts_with("gb");
  return !is_variant(part, rest) && !(digits > 0 && !is_size && is_short_numbered(part));
}

// Users give part of a name ("3090"), or the driver's longer one ("NVIDIA GeForce RTX 3090").
[[noreturn]] void refuse_unknown(std::string_view name, const std::vector<CardSpec>& cards) {
  const std::string wanted = card_key(name);
  std::string similar;
  std::string all;
  for (const CardSpec& card : cards) {
    const std::string key = card_key(card.name);
    const bool overlaps = mentions(key, wanted, key.find(wanted)) || mentions(wanted, key, wanted.find(key));
    if (overlaps) append_name(similar, card);
    append_name(all, card);
  }
  fail(Failure::input, "--card: there is no card '{}'. {} {}. For any other, describe it in a --cards-file.",
       name, similar.empty() ? "The known ones are" : "Similar names:", similar.empty() ? all : similar);
}

}  // namespace

std::string card_key(std::string_view name) {
  std::string key;
  for (const unsigned char letter : name) {
    if (letter != ' ' && letter != '-') key += static_cast<char>(std::tolower(letter));
  }
  return key;
}

// Recent drivers keep about 450 MiB of even the smallest Turing or newer card for themselves.
int64_t assumed_memory(int nominal_gib, int compute_capability) {
  const int64_t nominal_mib = int64_t{nominal_gib} * 1024;
  return std::min(nominal_mib * 97 / 100, nominal_mib - (compute_capability >= 75 ? 512 : 0)) * MiB;
}

const std::vector<CardSpec>& all_cards() {
  static const std::vector<CardSpec> cards = [] {
    std::vector<CardSpec> read;
    for (const TableRow& row : TableRow::read_all(cards_csv)) read.push_back(read_card(row));
    return read;
  }();
  return cards;
}

const CardSpec& pattern_of(const CardSpec& card) {
  if (!card.pattern.empty()) return find_card(card.pattern);
  const std::vector<CardSpec>& cards = all_cards();
  const auto newer =
      std::ranges::upper_bound(cards, card.compute_capability, {}, &CardSpec::compute_capability);
  return newer == cards.begin() ? *newer : *std::prev(newer);
}

const CardSpec& find_card(std::string_view name, const std::vector<CardSpec>& cards) {
  const std::string wanted = card_key(name);
  std::vector<const CardSpec*> matches;
  for (const CardSpec& card : cards) {
    const std::string key = card_key(card.name);
    if (key == wanted) return card;
    if (mentions(key, wanted, 0)) matches.push_back(&card);
  }
  if (matches.empty()) refuse_unknown(name, cards);
  if (matches.size() == 1) return *matches[0];
  std::string names;
  for (const CardSpec* card : matches) append_name(names, *card);
  fail(Failure::input, "--card: '{}' could be any of {}. Give more of the name.", name, names);
}

}  // namespace dpdemo
