#pragma once

#include "lab/claims/claims.h"
#include "lab/claims/lab.h"

// For the files that define the claims.
namespace dpdemo::claims {

using Relation = Criterion::Relation;
inline constexpr auto if_measurable = Criterion::Needed::if_measurable;

// Where a claim gives no number, a tenth is a difference that counts, and less is "little".
inline constexpr double a_tenth_more = 1.1;
inline constexpr double a_tenth_less = 0.9;

// What is not measured is planned or estimated for ResNet-50 on an RTX 3090, unless the claim names others.
inline RunConfig on_usual_card(std::optional<int64_t> batch = {}, const std::string& model = "resnet50") {
  return {.cards = {"rtx3090"}, .batch = batch, .model = model, .data = "synthetic"};
}

// StyleGAN2 config-f with the settings that NVlabs published.
inline RunConfig published_stylegan2(const std::string& card) {
  return {.cards = {card},
          .batch = 32,
          .micro_batch = 4,
          .model = "stylegan2-f",
          .data = "synthetic",
          .resolution = 1024,
          .precision = Precision::fp32};
}

// A copy with one field changed, as in with(config, &RunConfig::steps, 2).
template <class Field>
RunConfig with(RunConfig config, Field RunConfig::*field, std::type_identity_t<Field> value) {
  config.*field = std::move(value);
  return config;
}

inline RunConfig in_mode(RunConfig config, Mode mode, int devices) {
  config.mode = mode;
  config.gpus = devices;
  return config;
}

// scaling_claims.cpp
Claim data_mode_scales();
Claim links_matter_little();
Claim unlike_cards_cooperate();

// memory_claims.cpp
Claim memory_does_not_add_up();
Claim ceiling_is_an_error();
Claim smaller_needs_less();
Claim model_mode_fits_more();

// learning_claims.cpp
Claim fewer_bits_suffice();
Claim transfer_is_quicker();

// device_claims.cpp
Claim bandwidth_limits_arithmetic();
Claim gpu_lead_grows();
Claim slow_input_starves();

}  // namespace dpdemo::claims
