#pragma once

#include "claims/claims.h"
#include "claims/lab.h"

// For the files that define the claims.
namespace dpdemo::claims {

using Relation = Criterion::Relation;
inline constexpr auto if_measurable = Criterion::Needed::if_measurable;

// Where a claim gives no number, a tenth is a difference that counts, and less is "little".
inline constexpr double a_tenth_more = 1.1;
inline constexpr double a_tenth_less = 0.9;

// What is not measured is planned or estimated for ResNet-50 on this card, unless the claim names others.
inline const std::string usual_card = "--card rtx3090";
inline const std::string resnet50 = "--model resnet50 --data synthetic";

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
