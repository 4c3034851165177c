#pragma once

#include "report/claims.h"
#include "report/page.h"

namespace dpdemo::claims {

Page claims_page(const ClaimsResult& result);

}  // namespace dpdemo::claims
