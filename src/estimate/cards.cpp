#include "estimate/cards.h"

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
          .memory_bytes = driver_mib ? static_cast<int64_t>(*driver_mib) * MiB : assumed_memory(nominal_gib),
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
          .price_usd = row.figure("usd")};
}

void append_name(std::string& list, const CardSpec& card) {
  list += fmt::format("{}\"{}\"", list.empty() ? "" : ", ", card.name);
}

// Users give part of a name ("3090"), or the driver's longer one ("NVIDIA GeForce RTX 3090").
[[noreturn]] void refuse_unknown(std::string_view name, const std::vector<CardSpec>& cards) {
  const std::string wanted = card_key(name);
  std::string similar;
  std::string all;
  for (const CardSpec& card : cards) {
    const std::string key = card_key(card.name);
    const bool overlaps = key.find(wanted) != std::string::npos || wanted.find(key) != std::string::npos;
    if (overlaps && !wanted.empty()) append_name(similar, card);
    append_name(all, card);
  }
  fail(Failure::input,
       "--card: there is no card '{}'. {} {}. For any other, describe it in a --cards-file, or give its size "
       "with --memory.",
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

// Every card whose reported total is known shows between 97.4% and all of its nominal size.
int64_t assumed_memory(int nominal_gib) { return int64_t{nominal_gib} * 1024 * 97 / 100 * MiB; }

const std::vector<CardSpec>& all_cards() {
  static const std::vector<CardSpec> cards = [] {
    std::vector<CardSpec> read;
    for (const TableRow& row : TableRow::read_all(cards_csv)) read.push_back(read_card(row));
    return read;
  }();
  return cards;
}

const CardSpec& find_card(std::string_view name, const std::vector<CardSpec>& cards) {
  const std::string wanted = card_key(name);
  std::vector<const CardSpec*> matches;
  for (const CardSpec& card : cards) {
    const std::string key = card_key(card.name);
    if (key == wanted) return card;
    if (key.starts_with(wanted)) matches.push_back(&card);
  }
  if (matches.empty() || wanted.empty()) refuse_unknown(name, cards);
  if (matches.size() == 1) return *matches[0];
  std::string names;
  for (const CardSpec* card : matches) append_name(names, *card);
  fail(Failure::input, "--card: '{}' could be any of {}. Give more of the name.", name, names);
}

}  // namespace dpdemo
