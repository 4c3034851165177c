#include "estimate/cards.h"

#include "tests/data/helpers.h"

namespace dpdemo {
namespace {

TEST(Cards, ReadsEveryColumn) {
  const CardSpec& card = find_card("RTX 2080 Ti");
  EXPECT_EQ(card.compute_capability, 75);
  EXPECT_EQ(card.nominal_gib, 11);
  EXPECT_EQ(card.memory_gb_per_second, 616);
  EXPECT_EQ(card.multiprocessors, 68);
  EXPECT_EQ(card.fp32_tflops, 13.45);
  EXPECT_EQ(card.fp16_tflops, 53.8);
  EXPECT_EQ(card.fp16_advertised_tflops, 107.6);
  EXPECT_EQ(card.int8_tops, 215.2);
  EXPECT_EQ(card.pcie_generation, 3);
  EXPECT_EQ(card.nvlink_gb_per_second, 50);
  EXPECT_EQ(card.watts, 250);
  EXPECT_EQ(card.price_usd, 999);
  EXPECT_EQ(find_card("RTX A6000").tf32_tflops, 77.4);
}

TEST(Cards, TellAMissingFeatureFromAMissingFigure) {
  EXPECT_EQ(find_card("RTX 3080").nvlink_gb_per_second, 0);
  EXPECT_EQ(find_card("RTX 2080").nvlink_gb_per_second, std::nullopt);
}

TEST(Cards, CapacityIsTheDriversTotalLessTheAllowance) {
  EXPECT_TRUE(find_card("RTX 3090").memory_reported);
  EXPECT_EQ(find_card("RTX 3090").capacity_bytes(), (24124 - 1024) * MiB);
  EXPECT_FALSE(find_card("GTX 1080").memory_reported);
  EXPECT_EQ(find_card("GTX 1080").capacity_bytes(), (7946 - 1024) * MiB);
  EXPECT_EQ(find_card("RTX 3080").capacity_bytes(), (10240 - 512 - 1024) * MiB);
  EXPECT_EQ(find_card("T4").capacity_bytes(), (14912 - 1024) * MiB);
}

// The T4 is the one card that pays for ECC out of its memory.
TEST(Cards, NoReportedTotalIsBelowTheAssumedOne) {
  ASSERT_GE(all_cards().size(), 37U);
  for (const CardSpec& card : all_cards()) {
    if (card.name == "T4") continue;
    EXPECT_GE(card.memory_bytes, assumed_memory(card.nominal_gib, card.compute_capability)) << card.name;
    EXPECT_LE(card.memory_bytes, card.nominal_gib * GiB) << card.name;
  }
}

// "GTX 1080" begins "GTX 1080 Ti", so this also shows that an exact name wins.
TEST(Cards, EachIsFoundByItsOwnName) {
  for (const CardSpec& card : all_cards()) EXPECT_EQ(&find_card(card.name), &card) << card.name;
}

TEST(Cards, NamesIgnoreCaseSpacesAndHyphensAndMayBeCutShort) {
  EXPECT_EQ(find_card("rtx3090").name, "RTX 3090");
  EXPECT_EQ(find_card(" Rtx-30 90").name, "RTX 3090");
  EXPECT_EQ(find_card("a100-80gb-s").name, "A100 80GB SXM4");
  EXPECT_EQ(find_card("h200").name, "H200 SXM");
}

TEST(Cards, AnotherCardsNameIsNeitherMatchedNorOfferedOurs) {
  for (const char* name :
       {"A10", "NVIDIA A10", "H20", "gtx1050", "1050", "RTX 3090 Ti", "RTX 2080 Super", "T400", "RTX 4090 D"})
    expect_refused([&] { find_card(name); }, name, "The known ones are");
  const std::vector<CardSpec> own{{.name = "RTX 4070 Ti"}, {.name = "L40S"}, {.name = "RTX A4000"}};
  for (const char* name : {"rtx4070", "l40", "l4", "rtx a400", "a40"})
    expect_refused([&] { find_card(name, own); }, name, "The known ones are");
}

TEST(Cards, EveryOtherUniquePrefixKeepsItsCard) {
  for (const CardSpec& card : all_cards()) {
    for (std::string prefix = card_key(card.name); !prefix.empty(); prefix.pop_back()) {
      const auto begins = [&](const CardSpec& other) { return card_key(other.name).starts_with(prefix); };
      if (std::ranges::count_if(all_cards(), begins) > 1 || prefix == "gtx1050" || prefix == "h20") continue;
      EXPECT_EQ(&find_card(prefix), &card) << prefix;
    }
  }
  expect_refused([] { find_card("a100"); }, "'a100'", R"(any of "A100 40GB PCIe", )");
}

TEST(Cards, AreInOrderOfArchitecture) {
  EXPECT_TRUE(std::ranges::is_sorted(all_cards(), {}, &CardSpec::compute_capability));
  EXPECT_EQ(pattern_of({.compute_capability = 87}).name, "RTX A6000");
  EXPECT_EQ(pattern_of({.compute_capability = 20}).name, "Tesla K40");
}

TEST(Cards, ErrorsListWhatMightBeMeant) {
  expect_refused([] { find_card("h100"); }, "'h100'", R"(any of "H100 80GB PCIe", "H100 80GB SXM5".)");
  expect_refused([] { find_card("3090"); }, "'3090'", R"(names: "RTX 3090".)");
  expect_refused([] { find_card("NVIDIA GeForce RTX 4090"); }, "no card", R"(names: "RTX 4090".)");
  expect_refused([] { find_card("Voodoo 2"); }, "'Voodoo 2'", R"(known ones are "Tesla K40", )");
  expect_refused([] { find_card("-"); }, "'-'", "known ones");
}

}  // namespace
}  // namespace dpdemo
